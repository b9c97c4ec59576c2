package main

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"go.opentelemetry.io/contrib/bridges/otelslog"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

var (
	logger = otelslog.NewLogger("shop")
	tracer = otel.Tracer("shop")
	client = http.Client{Transport: otelhttp.NewTransport(http.DefaultTransport)}
)

func routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /orders/{id}", handler(order))
	mux.Handle("GET /stock/{id}", handler(stock))
	mux.Handle("POST /checkout", handler(checkout))
	mux.Handle("POST /pay/{id}", handler(pay))
	mux.Handle("POST /refund/{id}", handler(refund))
	mux.Handle("GET /tiers/{id}", handler(tier))
	mux.Handle("GET /relay", handler(relay))
	// Files are answered ahead of the mux, so their requests have no route.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/files/") {
			mux.ServeHTTP(w, r)
		}
	})
}

// A handler gives a status, or an error, which one middleware records and logs for all routes.
type handler func(*http.Request) (int, error)

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, err := h(r)
	if err != nil {
		record(trace.SpanFromContext(r.Context()), err)
		logger.ErrorContext(r.Context(), "request failed", "error", err)
		status = http.StatusInternalServerError
	}
	w.WriteHeader(status)
}

func record(span trace.Span, err error) {
	span.RecordError(err, trace.WithStackTrace(true))
	span.SetStatus(codes.Error, err.Error())
}

type paymentError string

func (e paymentError) Error() string { return string(e) }

func order(r *http.Request) (int, error) {
	id, err := strconv.Atoi(r.PathValue("id"))
	logger.DebugContext(r.Context(), "cache missed")
	logger.WithGroup("order").InfoContext(r.Context(), fmt.Sprintf("order %d served", id), "id", id)
	return http.StatusOK, err
}

func stock(r *http.Request) (int, error) {
	logger.WarnContext(r.Context(), "item "+r.PathValue("id")+" is out of stock")
	return http.StatusNotFound, nil
}

func checkout(r *http.Request) (int, error) {
	logger.ErrorContext(r.Context(), "upstream connection was refused")
	return http.StatusInternalServerError, nil
}

func pay(r *http.Request) (int, error) {
	return http.StatusOK, charge(r.Context(), r.PathValue("id"))
}

func charge(ctx context.Context, card string) error {
	_, span := tracer.Start(ctx, "charge")
	defer span.End()
	err := paymentError("card " + card + " was declined")
	record(span, err)
	return err
}

func refund(r *http.Request) (int, error) {
	return 0, paymentError("refund for " + r.PathValue("id") + " is too late")
}

func tier(r *http.Request) (int, error) {
	_, err := strconv.Atoi(r.PathValue("id"))
	return http.StatusOK, err
}

func relay(r *http.Request) (int, error) {
	port, err := strconv.Atoi(r.FormValue("port"))
	if err != nil {
		return 0, err
	}
	url := fmt.Sprintf("http://127.0.0.1:%d/%s", port, r.FormValue("path"))
	request, err := http.NewRequestWithContext(r.Context(), r.FormValue("method"), url, nil)
	if err != nil {
		return 0, err
	}
	answer, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer answer.Body.Close()
	if answer.StatusCode >= http.StatusBadRequest {
		return http.StatusBadGateway, nil
	}
	return http.StatusOK, nil
}
