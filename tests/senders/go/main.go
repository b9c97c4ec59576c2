// Command shop is the shop in net/http, with otelhttp and otelslog.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	stopTelemetry, err := startTelemetry(ctx)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := http.Server{Handler: otelhttp.NewHandler(routes(), "shop")}
	go server.Serve(listener)
	logger.Info("shop opened")
	fmt.Println("listening on", listener.Addr().(*net.TCPAddr).Port)
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, server.Shutdown(ctx), stopTelemetry())
}
