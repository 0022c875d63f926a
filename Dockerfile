# docker build --build-arg VERSION="$(scripts/version.sh)" -t ringproxy .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make install VERSION="$VERSION" DESTDIR=/image PREFIX=/usr \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp \
 && install -d -m 700 -o 65532 -g 65532 /image/var/lib/ringproxy

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
USER 65532:65532
EXPOSE 6380 7400 7500
ENTRYPOINT ["/usr/bin/ringproxy"]
# With no --secret-file, the admin address serves only /ready. See docs/install.md.
CMD ["serve", "--config", "/etc/ringproxy/ringproxy.yaml", "--admin", ":7400"]
