"""What a setting or a habit of the host adds to every rank's steps."""
