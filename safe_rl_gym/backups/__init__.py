"""The laws that bring a plant to rest, and their derivation. The certificate checks every use of one."""
