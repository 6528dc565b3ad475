"""Reading the files in an image's layers. They are untrusted, so the gate never imports this package."""
