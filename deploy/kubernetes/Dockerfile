# The build context is a directory with the program in it:
#
#   CGO_ENABLED=0 go build ./cmd/gopmd
#   docker build -f deploy/kubernetes/Dockerfile -t localhost/gopmd:1 .
FROM scratch
COPY gopmd /gopmd
USER 65532:65532
# "No such file or directory" here means that gopmd needs a C library: build it with CGO_ENABLED=0.
RUN ["/gopmd", "version"]
ENTRYPOINT ["/gopmd"]
