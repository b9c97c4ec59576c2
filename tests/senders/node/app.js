// The shop in Express, with pino. The `register` module does all the instrumenting.

const { SpanStatusCode, trace } = require("@opentelemetry/api");
const express = require("express");
const pino = require("pino");

const app = express();
const log = pino({ level: "debug" });
const tracer = trace.getTracer("shop");

const TIERS = { basic: { discount: 0 } };

class PaymentError extends Error {
  name = "PaymentError";
}

function inSpan(name, work) {
  return tracer.startActiveSpan(name, (span) => {
    try {
      return work();
    } catch (error) {
      span.recordException(error);
      span.setStatus({ code: SpanStatusCode.ERROR });
      throw error;
    } finally {
      span.end();
    }
  });
}

function charge(card) {
  throw new PaymentError(`card ${card} was declined`);
}

app.use(express.json());

// Files are served by a middleware, so their requests have no route.
app.use(function files(request, response, next) {
  if (request.path.startsWith("/files/")) response.send("file");
  else next();
});

app.get("/orders/:id", (request, response) => {
  const id = Number(request.params.id);
  log.debug("cache missed");
  log.info({ order: { id } }, "order %d served", id);
  response.send("ok");
});

app.get("/stock/:id", (request, response) => {
  log.warn("item %s is out of stock", request.params.id);
  response.status(404).send("none");
});

app.post("/checkout", (request, response) => {
  log.error("upstream connection was refused");
  response.status(500).send("failed");
});

app.post("/pay/:id", (request) => {
  inSpan("pay", () => inSpan("charge", () => charge(request.params.id)));
});

app.post("/refund/:id", async (request) => {
  await new Promise(setImmediate);
  throw new PaymentError(`refund for ${request.params.id} is too late`);
});

app.get("/tiers/:id", (request, response) => {
  response.json(TIERS.gold[request.params.id]);
});

app.get("/relay", async (request, response) => {
  const { method, path, port } = request.query;
  const answer = await fetch(`http://127.0.0.1:${Number(port)}/${path}`, { method });
  await answer.text();
  response.status(answer.ok ? 200 : 502).send("relayed");
});

app.use((err, request, response, next) => {
  if (response.headersSent) return next(err);
  log.error({ err }, "request failed");
  response.status(500).send("failed");
});

const server = app.listen(0, "127.0.0.1", () => {
  log.info("shop opened");
  console.log(`listening on ${server.address().port}`);
});
process.stdin.on("end", () => server.close()).resume();
