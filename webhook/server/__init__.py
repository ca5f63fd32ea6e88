"""Flask, the AdmissionReview protocol and the HTTPS server."""
