"""The labels and annotations that Berth shares with Apache YuniKorn, and its own."""

DISRUPTION = "berth/disruption"
# On a placeholder of a gang without an id, the UID of the controller whose gang it is.
CONTROLLER = "berth/controller"

PREFIX = "yunikorn.apache.org/"

IGNORE = PREFIX + "ignore-application"
APP_ID = PREFIX + "app-id"
QUEUE = PREFIX + "queue"
USER_INFO = PREFIX + "user.info"
ALLOW_PREEMPTION = PREFIX + "allow-preemption"
TASK_GROUPS = PREFIX + "task-groups"
TASK_GROUP_NAME = PREFIX + "task-group-name"
PARAMETERS = PREFIX + "schedulingPolicyParameters"
PLACEHOLDER = "internal." + PREFIX + "placeholder"

OLD_PLACEHOLDER_ANNOTATION = PREFIX + "placeholder"
OLD_PLACEHOLDER_LABEL = "placeholder"
OLD_APP_ID_LABEL = "applicationId"
OLD_QUEUE_LABEL = "queue"
SPARK_APP_ID_LABEL = "spark-app-selector"

NAMESPACE_PROCESSED = PREFIX + "namespace.enableYuniKorn"
NAMESPACE_LABELLED = PREFIX + "namespace.generateAppId"
NAMESPACE_QUOTA = PREFIX + "namespace.quota"
NAMESPACE_GUARANTEED = PREFIX + "namespace.guaranteed"
NAMESPACE_MAX_APPLICATIONS = PREFIX + "namespace.maxApps"
NAMESPACE_PARENT_QUEUE = PREFIX + "parentqueue"
