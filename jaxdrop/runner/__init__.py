"""The runner, which every public function hands its pure function to.

It compiles the function (`compiling`), cuts arrays and streams (`streams`) into chunks of a few
sizes (`rows`), and divides them among the devices of a mesh (`devices`).
"""
