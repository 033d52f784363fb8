// What each of AWS's error codes means. errors.ts applies these.
import type { FailureClass, FailureScope } from "../../protocol/failure.ts";
import {
  EVERYWHERE,
  MARKET_IN_CLOUD,
  SHAPE_IN_CLOUD,
  SHAPE_IN_REGION,
  SHAPE_IN_ZONE,
  WHOLE_CLOUD,
  WHOLE_REGION,
  WHOLE_ZONE,
} from "../../protocol/scopes.ts";
import { HOW_TO_LOG_IN } from "./environment.ts";

interface Rule {
  codes: string[];
  fragment?: RegExp;
  class: FailureClass;
  scope?: FailureScope;
  /** `{action}` and `{region}` are filled in. */
  message: string;
  next?: string;
}

export const THROTTLING = ["RequestLimitExceeded", "Throttling", "TooManyRequests", "TooManyUpdates"];
export const SERVER_FAULTS = ["InternalError", "ServerInternal", "ServiceUnavailable", "Unavailable"];

export const FAMILY_QUOTA_ERRORS = [
  "VcpuLimitExceeded",
  "InstanceLimitExceeded",
  "MaxSpotInstanceCountExceeded",
];

export const PROFILE_UNKNOWN = /Invalid IAM Instance Profile|has no associated IAM Roles/i;
export const ASK_FOR_QUOTA = "Ask for more in AWS's Service Quotas console, under Amazon EC2.";
const GRANT = "Ask your administrator for the permissions in Aloft's docs/aws.md.";

export const RULES: Rule[] = [
  {
    codes: [
      "InsufficientInstanceCapacity",
      "InsufficientCapacity",
      "UnfulfillableCapacity",
      "Server.InsufficientInstanceCapacity",
    ],
    class: "capacity",
    scope: SHAPE_IN_ZONE,
    message: "AWS has no such machines free there now.",
  },
  {
    codes: ["Server.InternalError"],
    class: "capacity",
    scope: SHAPE_IN_ZONE,
    message: "AWS could not bring the machine up.",
  },
  {
    codes: ["Server.SpotInstanceTermination", "Server.SpotInstanceShutdown"],
    class: "capacity",
    scope: SHAPE_IN_ZONE,
    message: "AWS took the spot machine back.",
  },
  {
    codes: ["ReservationCapacityExceeded"],
    class: "capacity",
    scope: SHAPE_IN_ZONE,
    message: "The reservation has too few machines left.",
  },
  {
    codes: ["SpotMaxPriceTooLow"],
    class: "capacity",
    scope: SHAPE_IN_ZONE,
    message: "The spot price there is above the cap: `max_hourly_cost`, or else the on-demand price.",
  },
  {
    codes: ["InsufficientFreeAddressesInSubnet"],
    class: "capacity",
    scope: WHOLE_ZONE,
    message: "The subnet has too few free addresses.",
    next: "Add a subnet, or name another in `aws.subnet_names`.",
  },
  {
    codes: ["Unsupported"],
    fragment: /Availability Zone/i,
    class: "invalid_request",
    scope: SHAPE_IN_ZONE,
    message: "That zone does not have this instance type.",
  },
  {
    codes: ["Unsupported"],
    class: "invalid_request",
    scope: SHAPE_IN_REGION,
    message: "AWS does not support such a machine in {region}.",
  },
  {
    codes: ["VcpuLimitExceeded", "InstanceLimitExceeded"],
    class: "quota",
    scope: SHAPE_IN_REGION,
    message: "The account's on-demand quota for this family in {region} is too low.",
    next: ASK_FOR_QUOTA,
  },
  {
    codes: ["MaxSpotInstanceCountExceeded"],
    class: "quota",
    scope: SHAPE_IN_REGION,
    message: "The account's spot quota for this family in {region} is too low.",
    next: ASK_FOR_QUOTA,
  },
  {
    codes: ["VolumeLimitExceeded", "MaxIOPSLimitExceeded", "Client.VolumeLimitExceeded"],
    class: "quota",
    scope: WHOLE_REGION,
    message: "The account's quota for storage in {region} is used up.",
    next: "Lower `disk_size` or `disk_tier`, or ask for more in AWS's Service Quotas console, under Amazon EBS.",
  },
  {
    codes: [
      "AddressLimitExceeded",
      "SecurityGroupLimitExceeded",
      "RulesPerSecurityGroupLimitExceeded",
      "PlacementGroupLimitExceeded",
      "ParameterLimitExceeded",
    ],
    class: "quota",
    scope: WHOLE_REGION,
    message: "A quota in {region} leaves no room for {action}.",
    next: "Remove what is not in use, or ask for more in AWS's Service Quotas console.",
  },
  {
    codes: ["RequestExpired"],
    class: "auth",
    scope: WHOLE_CLOUD,
    message: "The AWS credentials have expired, or this machine's clock is wrong.",
    next: HOW_TO_LOG_IN,
  },
  {
    codes: ["SignatureDoesNotMatch", "InvalidSignature"],
    class: "auth",
    scope: WHOLE_CLOUD,
    message: "The AWS secret key is wrong, or this machine's clock is.",
    next: HOW_TO_LOG_IN,
  },
  {
    codes: ["ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient"],
    class: "auth",
    scope: WHOLE_CLOUD,
    message: "AWS does not accept the credentials.",
    next: HOW_TO_LOG_IN,
  },
  {
    codes: ["CredentialsProviderError", "TokenProviderError"],
    class: "auth",
    scope: WHOLE_CLOUD,
    message: "The AWS credentials could not be loaded.",
    next: HOW_TO_LOG_IN,
  },
  {
    // Only once the login is known to work elsewhere: see `Api`.
    codes: ["AuthFailure"],
    class: "permission",
    scope: WHOLE_REGION,
    message: "AWS accepts the credentials, but not for {action} in {region}.",
    next: "Check that the region is enabled for the account, and that the account may use the image.",
  },
  {
    codes: ["AuthFailure.ServiceLinkedRoleCreationNotPermitted"],
    class: "permission",
    scope: MARKET_IN_CLOUD,
    message: "The account has never used spot machines, and this identity may not set that up.",
    next: "Have an administrator run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`.",
  },
  {
    codes: ["UnauthorizedOperation", "AccessDenied"],
    class: "permission",
    scope: WHOLE_REGION,
    message: "This AWS identity is not allowed {action} in {region}.",
    next: GRANT,
  },
  {
    codes: ["Blocked"],
    class: "permission",
    scope: WHOLE_CLOUD,
    message: "AWS has blocked the account.",
    next: "Contact AWS Support.",
  },
  {
    codes: ["OptInRequired", "PendingVerification"],
    class: "permission",
    scope: WHOLE_REGION,
    message: "The account is not yet allowed to do this in {region}.",
    next: "Follow AWS's instructions, which are quoted here.",
  },
  {
    codes: ["OperationNotPermitted"],
    class: "permission",
    scope: WHOLE_REGION,
    message: "AWS refuses {action}, as it does for a machine that is protected.",
    next: "Turn off the instance's stop or termination protection.",
  },
  {
    codes: ["InvalidParameterValue"],
    fragment: PROFILE_UNKNOWN,
    class: "invalid_request",
    scope: WHOLE_CLOUD,
    message: "EC2 does not know the nodes' instance profile, or that has no role.",
    next: "Check `aws.remote_identity`, which names an instance profile. Without it, have an administrator make `aloft-node` (Aloft's docs/aws.md).",
  },
  {
    codes: ["InvalidParameterCombination"],
    fragment: /Free Tier/i,
    class: "permission",
    scope: WHOLE_CLOUD,
    message: "The AWS account is on the free plan, which allows only the smallest machines.",
    next: "Upgrade it to the paid plan in AWS's billing console.",
  },
  {
    codes: ["InvalidInstanceType", "InvalidParameterValue"],
    fragment: /instance types? .*do(es)? not exist/i,
    class: "invalid_request",
    scope: SHAPE_IN_REGION,
    message: "AWS does not have this instance type in {region}.",
  },
  {
    codes: ["InvalidParameterValue", "InvalidParameterCombination", "InvalidInstanceType"],
    fragment: /instance ?type/i,
    class: "invalid_request",
    scope: SHAPE_IN_CLOUD,
    message: "AWS refuses the request for this instance type.",
  },
  {
    codes: ["InvalidParameterValue", "InvalidParameterCombination", "InvalidBlockDeviceMapping"],
    class: "invalid_request",
    scope: WHOLE_CLOUD,
    message: "AWS refuses {action} as invalid.",
  },
  {
    codes: ["InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "InvalidAMIID.Malformed"],
    class: "invalid_request",
    scope: WHOLE_REGION,
    message: "There is no such image in {region}.",
    next: "An image belongs to one region. Give `image_id` a map from regions to images.",
  },
  {
    codes: ["Client.InvalidKMSKey.InvalidState", "Client.InternalError"],
    class: "permission",
    scope: WHOLE_REGION,
    message: "AWS could not attach the disk, most likely for want of its encryption key.",
    next: "Check that this identity may use the KMS key of the image, and the region's default one.",
  },
  {
    codes: ["VolumeInUse", "InvalidVolume.ZoneMismatch"],
    class: "invalid_request",
    scope: EVERYWHERE,
    message: "A volume is in use, or is in another zone.",
  },
  {
    codes: ["IdempotentParameterMismatch"],
    class: "unknown_outcome",
    message: "AWS has had another request for this launch, whose machines do not show yet.",
  },
  {
    codes: [
      "InvalidInstanceID.NotFound",
      "InvalidGroup.Duplicate",
      "InvalidGroup.NotFound",
      "InvalidSecurityGroupID.NotFound",
      "InvalidPlacementGroup.Unknown",
      "InvalidAllocationID.NotFound",
      "InvalidElasticIpID.NotFound",
      "InvalidNetworkInterfaceID.NotFound",
      "NoSuchEntity",
    ],
    class: "eventual_consistency",
    message: "AWS does not yet show what was just made.",
  },
  {
    codes: ["DependencyViolation", "InvalidPlacementGroup.InUse", "InvalidIPAddress.InUse"],
    class: "transient",
    message: "AWS refuses {action} while something still uses it.",
    next: "If this lasts, look for something of yours that refers to the cluster's group or address.",
  },
  {
    codes: ["IncorrectInstanceState", "ConcurrentModification"],
    class: "transient",
    message: "AWS refuses {action} while another change is under way.",
  },
  { codes: THROTTLING, class: "transient", message: "AWS is limiting the account's requests in {region}." },
];
