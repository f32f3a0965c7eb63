"""One protocol for our nets and for users' functions, and the checks of their inputs."""
