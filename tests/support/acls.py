"""Makes ACLs on a broker started with `Security`. aiokafka's admin client has no call for it."""

from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.admin import CreateAclsRequest

from berth.localstack.blocking import run_coroutine

RESOURCES = {"Topic": 2, "Group": 3, "Cluster": 4, "TransactionalId": 5}
OPERATIONS = {"All": 2, "Read": 3, "Write": 4, "Create": 5, "Delete": 6, "Describe": 8, "DescribeConfigs": 10}
LITERAL, PREFIXED = 3, 4
ALLOW = 3


def allow(kafka, grants):
    """Takes (user, resource type, name, operation) tuples. A name that ends in * is a prefix."""
    run_coroutine(_create(kafka.address, grants))


async def _create(address, grants):
    client = AIOKafkaClient(bootstrap_servers=address)
    await client.bootstrap()
    try:
        for user, resource, name, operation in grants:
            pattern = (
                RESOURCES[resource],
                name.removesuffix("*"),
                PREFIXED if name.endswith("*") else LITERAL,
            )
            request = CreateAclsRequest(*pattern, f"User:{user}", "*", OPERATIONS[operation], ALLOW)
            ((code, message),) = (await client.send(client.get_random_node(), request)).creation_responses
            assert code == 0, message
    finally:
        await client.close()
