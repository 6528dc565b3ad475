"""Taking cards out of service while their jobs run on."""
