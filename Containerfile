FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out

# The binary is static, and has the public certificate authorities built in.
FROM scratch
COPY --from=build /out/bin/tablekeeper /tablekeeper
USER 65532:65532
ENTRYPOINT ["/tablekeeper"]
CMD ["run", "--listen=:8080"]
