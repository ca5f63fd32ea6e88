from datetime import UTC, datetime, timedelta

from webhook import metrics, pki
from webhook.server.tls import ServingCertificate


def test_an_expired_certificate_does_not_replace_a_good_one():
    now, serving = datetime.now(UTC), ServingCertificate()
    good, expired = (pki.Certificates.create(["a.test"], at).leaf for at in (now, now - timedelta(days=400)))
    for pair in (good, expired):
        serving.load(pair.certificate_pem, pair.key_pem)
    expiry = metrics.REGISTRY.get_sample_value("pullguard_certificate_expiry_timestamp_seconds")
    assert expiry == good.certificate.not_valid_after_utc.timestamp()
