# A node. The base is any image with meshpost in it, such as `meshpost image build` makes.
ARG BASE=meshpost:latest
FROM $BASE

# Install what your agents run here, while the user is still root.
RUN useradd --create-home meshpost && install -d -o meshpost -m 700 /var/lib/meshpost
USER meshpost
ENV MESHPOST_HOME=/var/lib/meshpost
# The key and the mail. A node that loses them is a stranger to its peers.
VOLUME /var/lib/meshpost
HEALTHCHECK CMD ["meshpost", "status"]
CMD ["meshpost", "up"]
