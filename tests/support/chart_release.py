"""A release of the chart whose containers run natively, with its arguments, environment and mounts."""

import base64

from berth.localstack.ports import LOOPBACK, free_port
from berth.localstack.process import Process
from tests.support.chart import NAMESPACE, of_kind
from tests.support.places import BERTH
from tests.support.probes import answers_ok


class Release:
    def __init__(self, directory, api, documents):
        self.directory, self.api, self.documents = directory, api, documents
        self.addresses = {}

    def install(self):
        self.api.create_all(each for each in self.documents if each["kind"] != "Deployment")

    def process(self, service):
        spec = of_kind(self.documents, "Deployment")[service]["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        root = self.directory / service
        self._mount(spec["volumes"], container["volumeMounts"], root)
        addresses = {f":{port['containerPort']}": f"{LOOPBACK}:{free_port()}" for port in container["ports"]}
        self.addresses[service] = dict(
            zip((port["name"] for port in container["ports"]), addresses.values(), strict=True)
        )
        env = {
            each["name"]: addresses.get(each["value"], each["value"].replace("/etc/", f"{root}/etc/"))
            for each in container["env"]
        }
        env["KUBECONFIG"] = str(root / "kubeconfig")
        if spec["automountServiceAccountToken"]:
            self.api.service_account_kubeconfig(NAMESPACE, spec["serviceAccountName"], root / "kubeconfig")
        return Process(service, [*BERTH, *container["args"]], self.directory, env)

    def start(self, running):
        """Installs it and returns once every service is ready. The ExitStack `running` ends them."""
        self.install()
        processes = [self.process(service) for service in of_kind(self.documents, "Deployment")]
        self.route_webhook()
        for process in processes:
            running.callback(process.start().kill)
        for process in processes:
            process.wait_ready(lambda name=process.name: answers_ok(self.health(name, "/readyz")))
        return self

    def health(self, service, path):
        return f"http://{self.addresses[service]['health']}{path}"

    def route_webhook(self):
        """Points the webhook's Service at this machine. The API server still checks the Service's name."""
        port = int(self.addresses["admission"]["webhook"].rpartition(":")[2])
        self.api.delete("Service", "berth-admission", NAMESPACE)
        metadata = {"name": "berth-admission", "namespace": NAMESPACE}
        self.api.create(
            {
                "kind": "Service",
                "metadata": metadata,
                "spec": {"type": "ExternalName", "externalName": LOOPBACK},
            }
        )
        webhooks = self.api.get("MutatingWebhookConfiguration", "berth-admission")["webhooks"]
        webhooks[0]["clientConfig"]["service"]["port"] = port
        self.api.patch("MutatingWebhookConfiguration", "berth-admission", {"webhooks": webhooks})

    def _mount(self, volumes, mounts, root):
        for mount in mounts:
            folder = root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            volume = next(each for each in volumes if each["name"] == mount["name"])
            if "configMap" in volume:
                for name, text in self.api.get("ConfigMap", volume["configMap"]["name"], NAMESPACE)[
                    "data"
                ].items():
                    (folder / name).write_text(text)
            elif "secret" in volume:
                for name, data in self.api.get("Secret", volume["secret"]["secretName"], NAMESPACE)[
                    "data"
                ].items():
                    (folder / name).write_bytes(base64.b64decode(data))
