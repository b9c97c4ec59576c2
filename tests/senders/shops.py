"""How to run the shop in each language, and where the languages rightly differ.

Every shop has the same routes. It prints `listening on PORT`, and ends when its input does.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import processes
import toolchains


@dataclass(frozen=True)
class Shop:
    name: str
    command: str
    # How its router writes the parameter `id`, as text and as a number.
    text_id: str
    number_id: str
    # The exception types of a failed payment, and of an unknown tier.
    payment_error: str
    tier_error: str
    environment: dict[str, str] = field(default_factory=dict)
    exports_over_grpc: bool = False
    # Its server logs each request at INFO, after the request's span has ended.
    has_access_log: bool = False
    # It answers /files/… outside its router.
    serves_files: bool = False
    # The route that its spans give for a path that it does not know.
    unknown_route: str | None = None
    exports_log_fields: bool = True

    def __str__(self):
        return self.name


SHOPS = [
    Shop(
        name="python",
        command="venv/bin/opentelemetry-instrument venv/bin/python app.py",
        text_id="<id>",
        number_id="<int:id>",
        payment_error="PaymentError",
        tier_error="KeyError",
        exports_over_grpc=True,
        has_access_log=True,
    ),
    Shop(
        name="node",
        command="node --require @opentelemetry/auto-instrumentations-node/register app.js",
        text_id=":id",
        number_id=":id",
        payment_error="PaymentError",
        tier_error="TypeError",
        # The default detectors also ask the clouds' metadata addresses.
        environment={"OTEL_NODE_RESOURCE_DETECTORS": "env,host,os,process,serviceinstance"},
        serves_files=True,
    ),
    Shop(
        name="java",
        # With a hosts file, the agent asks no name server for this host's name.
        command="java -javaagent:tools/opentelemetry-javaagent.jar -Djdk.net.hosts.file=/etc/hosts"
        " -XX:TieredStopAtLevel=1 -classpath classes:lib/* Shop",
        text_id="{id}",
        number_id="{id}",
        payment_error="Shop.PaymentException",
        tier_error="java.lang.NumberFormatException",
        environment={
            f"OTEL_RESOURCE_PROVIDERS_{cloud}_ENABLED": "false" for cloud in ("AWS", "AZURE", "GCP")
        },
        unknown_route="/*",
        exports_log_fields=False,
    ),
    Shop(
        name="go",
        command="./go",
        text_id="{id}",
        number_id="{id}",
        payment_error="main.paymentError",
        tier_error="*strconv.NumError",
        serves_files=True,
    ),
]


@contextmanager
def running(shops, server, output_dir):
    """Gives each shop's port by its name. All that they sent is stored once the block has ended."""
    with ExitStack() as stack:
        started = {
            shop.name: stack.enter_context(start(shop, server, output_dir)) for shop in shops
        }
        yield {
            name: int(process.wait_for_output(r"listening on (\d+)\n")[1])
            for name, process in started.items()
        }
        for process in started.values():
            process.child.stdin.close()
        for process in started.values():
            process.wait_for_success()


def start(shop, server, output_dir):
    endpoint = server.grpc_url if shop.exports_over_grpc else server.http_url
    environment = {"OTEL_SERVICE_NAME": shop.name, "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    return processes.running(
        shop.command.split(),
        toolchains.built(shop.name),
        environment | shop.environment,
        output_dir / f"{shop.name}.log",
    )
