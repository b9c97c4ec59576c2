import io.javalin.Javalin;
import io.javalin.http.Context;
import io.opentelemetry.instrumentation.annotations.WithSpan;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The shop in Javalin, with Logback. The Java agent does all the instrumenting. */
final class Shop {
  private static final Logger LOG = LoggerFactory.getLogger("shop");
  private static final HttpClient CLIENT =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  private static final class PaymentException extends RuntimeException {
    private static final long serialVersionUID = 1;

    PaymentException(String message, Throwable cause) {
      super(message, cause);
    }
  }

  private Shop() {}

  public static void main(String[] arguments) throws IOException {
    Javalin app =
        Javalin.create()
            .get("/orders/{id}", Shop::order)
            .get("/stock/{id}", Shop::stock)
            .post("/checkout", Shop::checkout)
            .post("/pay/{id}", Shop::pay)
            .post("/refund/{id}", Shop::refund)
            .get("/tiers/{id}", Shop::tier)
            .get("/relay", Shop::relay)
            .exception(Exception.class, Shop::fail)
            .start("127.0.0.1", 0);
    LOG.info("shop opened");
    System.out.println("listening on " + app.port());
    System.in.readAllBytes();
    app.stop();
  }

  private static void order(Context context) {
    long id = Long.parseLong(context.pathParam("id"));
    LOG.debug("cache missed");
    LOG.atInfo().addKeyValue("order.id", id).log("order {} served", id);
  }

  private static void stock(Context context) {
    LOG.warn("item {} is out of stock", context.pathParam("id"));
    context.status(404);
  }

  private static void checkout(Context context) {
    LOG.error("upstream connection was refused");
    context.status(500);
  }

  @WithSpan
  private static void pay(Context context) {
    charge(context.pathParam("id"));
  }

  @WithSpan
  private static void charge(String card) {
    throw new PaymentException("card " + card + " was declined", null);
  }

  private static void refund(Context context) {
    String id = context.pathParam("id");
    throw new PaymentException(
        "refund for " + id + " is too late", new IllegalStateException(id + " is settled"));
  }

  private static void tier(Context context) {
    context.result("discount " + Integer.parseInt(context.pathParam("id")));
  }

  private static void relay(Context context) throws IOException, InterruptedException {
    int port = Integer.parseInt(context.queryParam("port"));
    HttpRequest request =
        HttpRequest.newBuilder(
                URI.create("http://127.0.0.1:" + port + "/" + context.queryParam("path")))
            .method(context.queryParam("method"), HttpRequest.BodyPublishers.noBody())
            .build();
    int status = CLIENT.send(request, HttpResponse.BodyHandlers.discarding()).statusCode();
    context.status(status < 400 ? 200 : 502);
  }

  private static void fail(Exception exception, Context context) {
    LOG.error("request failed", exception);
    context.status(500);
  }
}
