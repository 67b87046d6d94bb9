"""REST, sign-in, and the guard in front of everything on the studio's port."""
