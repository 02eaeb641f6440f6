# From the repository's root: docker build -f deploy/Dockerfile -t batchline:0.1.0 .

FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package batchline
RUN strip target/release/batchline

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home batchline
COPY --from=build /src/target/release/batchline /usr/local/bin/batchline
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 10001:10001
EXPOSE 7700 7701
# As process 1, tini passes signals on and reaps what users' scripts leave behind.
ENTRYPOINT ["tini", "--", "batchline"]
CMD ["--help"]
