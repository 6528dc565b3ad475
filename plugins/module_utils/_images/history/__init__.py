"""What an image's build history says of its contents."""
