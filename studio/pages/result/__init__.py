"""The Result page: the verdict, then the verification panel."""
