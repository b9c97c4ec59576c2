package main

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/log/global"
	"go.opentelemetry.io/otel/propagation"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// startTelemetry sets up the SDK with its defaults, and returns what flushes and stops it.
func startTelemetry(ctx context.Context) (func() error, error) {
	spanExporter, spanErr := otlptracehttp.New(ctx)
	logExporter, logErr := otlploghttp.New(ctx)
	metricExporter, metricErr := otlpmetrichttp.New(ctx)
	if err := errors.Join(spanErr, logErr, metricErr); err != nil {
		return nil, err
	}

	traces := sdktrace.NewTracerProvider(sdktrace.WithBatcher(spanExporter))
	logs := sdklog.NewLoggerProvider(sdklog.WithProcessor(sdklog.NewBatchProcessor(logExporter)))
	reader := sdkmetric.NewPeriodicReader(metricExporter)
	metrics := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	otel.SetTextMapPropagator(propagation.TraceContext{})
	otel.SetTracerProvider(traces)
	otel.SetMeterProvider(metrics)
	global.SetLoggerProvider(logs)
	return func() error {
		return errors.Join(traces.Shutdown(ctx), logs.Shutdown(ctx), metrics.Shutdown(ctx))
	}, nil
}
