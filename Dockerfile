ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch
# `prebuilt` takes dist/<architecture>/lifeboat and compiles nothing.
ARG BINARY=compiled

FROM ${BUILD_IMAGE} AS compiled
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package lifeboat && cp target/release/lifeboat /lifeboat

FROM ${BUILD_IMAGE} AS prebuilt
ARG TARGETARCH
COPY dist/${TARGETARCH}/lifeboat /lifeboat

# The binary, the libraries that it links, and the public authorities.
FROM ${BINARY} AS root
RUN mkdir /image && chmod 755 /lifeboat \
    && cp --parents --dereference /lifeboat /etc/ssl/certs/ca-certificates.crt $(ldd /lifeboat | grep -o '/[^ ]*') /image

FROM ${RUNTIME_IMAGE}
COPY --from=root /image /
# Otherwise glibc keeps freed memory apart for each thread.
ENV MALLOC_ARENA_MAX=1
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/lifeboat"]
CMD ["run"]
