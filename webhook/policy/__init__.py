"""Pure decisions: a pod and some facts go in, and a decision comes out."""
