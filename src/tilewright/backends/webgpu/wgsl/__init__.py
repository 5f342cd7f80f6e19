"""The WGSL generators. They are pure: a problem, a config and a device description in, source out."""
