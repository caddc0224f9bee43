FROM haproxy:3.2

# A bind mount would keep the checkout's permissions, and under umask 027 the proxy could not read its file.
COPY --chmod=644 docker/haproxy.cfg /usr/local/etc/haproxy/haproxy.cfg
USER 10001
