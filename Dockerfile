# One image for servers (`serve`) and for the Runner host (`host`). See docs/deploying.md.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin holdover

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home holdover \
    && install -d -o holdover -g holdover -m 700 /var/lib/holdover-runners
# Install your agents here.
COPY --from=build /src/target/release/holdover /usr/local/bin/holdover
ARG CONFIG_FILE=deploy/compose/holdover.toml
COPY $CONFIG_FILE /etc/holdover/holdover.toml

USER 10001
ENV HOLDOVER_CONFIG=/etc/holdover/holdover.toml PORT=7420
EXPOSE 7420
# Runners are detached, so something has to reap them.
ENTRYPOINT ["tini", "--", "holdover"]
CMD ["serve"]
