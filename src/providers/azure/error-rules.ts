// What each of Azure's error codes means. errors.ts applies these.
import type { Failure } from "../../protocol/failure.ts";
import {
  MARKET_IN_CLOUD,
  MARKET_IN_REGION,
  SHAPE_IN_CLOUD,
  SHAPE_IN_REGION,
  SHAPE_IN_ZONE,
  WHOLE_CLOUD,
  WHOLE_REGION,
} from "../../protocol/scopes.ts";

export const LOG_IN = "Run `az login`, or check the AZURE_ variables of your service principal.";
export const RAISE_QUOTA = "Ask for more under Quotas in the Azure portal.";
export const ABSENT = ["ResourceNotFound", "ResourceGroupNotFound", "NotFound", "ParentResourceNotFound"];

interface Rule extends Pick<Failure, "class" | "message" | "scope" | "next"> {
  codes: string[];
  when?: RegExp;
}

const QUOTA_CODES = ["OperationNotAllowed", "ResourceQuotaExceeded", "QuotaExceeded"];

const INVALID_CODES = [
  "InvalidParameter",
  "BadRequest",
  "ImageNotFound",
  "PlatformImageNotFound",
  "PropertyChangeNotAllowed",
  "VMMarketplaceInvalidInput",
  "MarketplacePurchaseEligibilityFailed",
  "ResourcePurchaseValidationFailed",
];

const ABOUT_THE_SIZE = /vmSize|VM size|virtual machine size|Standard_[A-Z]+\d/i;

/** The first that matches wins. */
export const RULES: Rule[] = [
  {
    codes: ["AllocationFailed"],
    class: "capacity",
    scope: SHAPE_IN_REGION,
    message: "Azure has no such machine free in the region.",
  },
  {
    codes: ["ZonalAllocationFailed", "OverconstrainedZonalAllocationRequest"],
    class: "capacity",
    scope: SHAPE_IN_ZONE,
    message: "Azure has no such machine free in the zone.",
  },
  {
    codes: ["OverconstrainedAllocationRequest"],
    class: "capacity",
    scope: SHAPE_IN_REGION,
    message: "Azure has no machine free in the region that meets all the constraints.",
  },
  {
    codes: ["SkuNotAvailable"],
    when: /NotAvailableForSubscription/,
    class: "permission",
    scope: SHAPE_IN_REGION,
    message: "The Azure subscription may not use this size in the region.",
    next: "Ask Azure's support for access to it.",
  },
  {
    codes: ["SkuNotAvailable"],
    class: "capacity",
    scope: SHAPE_IN_REGION,
    message: "Azure has none of this size available in the region.",
  },
  {
    codes: ["SpotPriceGreaterThanProvidedMaxPrice"],
    class: "capacity",
    scope: SHAPE_IN_REGION,
    message: "Azure's spot price in the region is above `max_hourly_cost`.",
  },
  {
    codes: ["SubnetIsFull"],
    class: "capacity",
    scope: WHOLE_REGION,
    message: "The Azure subnet has no free address.",
    next: "Add a subnet to the network, or free some addresses.",
  },
  {
    codes: QUOTA_CODES,
    // Any other limit may leave room for a smaller size.
    when: /(LowPriorityCores|Total Regional).*Current Limit: 0\b/is,
    class: "quota",
    scope: MARKET_IN_REGION,
    message: "The Azure subscription has no quota of vCPUs in the region.",
    next: RAISE_QUOTA,
  },
  {
    codes: QUOTA_CODES,
    when: /quota/i,
    class: "quota",
    scope: SHAPE_IN_REGION,
    message: "The Azure subscription's quota in the region is too low for this size.",
    next: RAISE_QUOTA,
  },
  {
    codes: ["ResourceQuotaExceeded"],
    class: "quota",
    scope: SHAPE_IN_REGION,
    message: "The Azure subscription has reached a quota.",
    next: RAISE_QUOTA,
  },
  {
    codes: ["OperationNotAllowed"],
    when: /marked for deletion|being deleted/i,
    class: "transient",
    message: "Azure is still deleting the machine.",
  },
  {
    codes: ["OperationNotAllowed"],
    when: /disk size|size of the corresponding disk/i,
    class: "invalid_request",
    scope: WHOLE_CLOUD,
    message: "The disk is too small for the Azure image.",
    next: "Raise `disk_size`.",
  },
  {
    codes: ["PublicIPCountLimitReached", "ResourceCountExceedsLimitDueToTemplate"],
    class: "quota",
    scope: WHOLE_REGION,
    message:
      "The Azure subscription has reached its limit of public addresses or other resources in the region.",
    next: `Run \`aloft sweep\` to find what Aloft may have left. ${RAISE_QUOTA}`,
  },
  {
    codes: ["RoleAssignmentLimitExceeded", "ResourceGroupQuotaExceeded"],
    class: "quota",
    scope: WHOLE_CLOUD,
    message: "The Azure subscription has reached its limit of role assignments or resource groups.",
    next: "Remove some, or have clusters share them with `azure.remote_identity` and `azure.resource_group_vm`.",
  },
  {
    codes: ["InvalidAuthenticationTokenTenant", "SubscriptionNotFound"],
    class: "auth",
    scope: WHOLE_CLOUD,
    message: "The Azure login does not belong with the subscription.",
    next: "Run `az login --tenant TENANT`, and check the subscription with `az account show`.",
  },
  {
    codes: ["ExpiredAuthenticationToken", "InvalidAuthenticationToken", "AuthenticationFailed"],
    class: "auth",
    scope: WHOLE_CLOUD,
    message: "Azure rejected the login.",
    next: LOG_IN,
  },
  {
    codes: ["AuthorizationFailed", "LinkedAuthorizationFailed"],
    class: "permission",
    scope: WHOLE_CLOUD,
    message: "The Azure login lacks a permission.",
    next: "Run `aloft check azure`, and ask the subscription's owner for what it lists.",
  },
  {
    codes: ["ReadOnlyDisabledSubscription"],
    class: "permission",
    scope: WHOLE_CLOUD,
    message: "The Azure subscription is disabled.",
    next: "Enable it again in the Azure portal, or choose another with `az account set`.",
  },
  {
    codes: ["MissingSubscriptionRegistration", "SubscriptionNotRegistered"],
    class: "permission",
    scope: WHOLE_CLOUD,
    message: "The Azure subscription is not registered with a resource provider.",
    next: "Run `az provider register --namespace NAMESPACE`.",
  },
  {
    codes: ["RequestDisallowedByPolicy"],
    when: /SKU|vmSize/i,
    class: "permission",
    scope: SHAPE_IN_CLOUD,
    message: "An Azure policy forbids this size.",
    next: "Choose a size that the policy allows.",
  },
  {
    codes: ["RequestDisallowedByPolicy", "RequestDisallowedByAzure"],
    class: "permission",
    scope: WHOLE_REGION,
    message: "An Azure policy forbids the request.",
    next: "Meet the policy, as with `azure.labels` for required tags, or ask for an exemption.",
  },
  {
    codes: [
      "RegionDoesNotAllowProvisioning",
      "LocationNotAvailableForResourceGroup",
      "LocationNotAvailableForResourceType",
      "NoRegisteredProviderFound",
    ],
    class: "permission",
    scope: WHOLE_REGION,
    message: "The region is closed to the Azure subscription.",
  },
  {
    codes: ["ScopeLocked"],
    class: "permission",
    scope: WHOLE_CLOUD,
    message: "A lock in Azure forbids the change.",
    next: "Find it with `az lock list`, and remove it.",
  },
  {
    codes: ["AzureSpotIsNotSupportedForThisVMSize"],
    class: "invalid_request",
    scope: SHAPE_IN_CLOUD,
    message: "Azure does not offer this size as spot.",
  },
  {
    codes: ["AzureSpotFeatureNotEnabledForSubscription"],
    class: "permission",
    scope: MARKET_IN_CLOUD,
    message: "The Azure subscription may not use spot machines.",
    next: "Launch without `use_spot`, or use another subscription.",
  },
  // These two come after many billed minutes, which must not be spent again in every region.
  {
    codes: ["OSProvisioningTimedOut", "OSProvisioningClientError"],
    class: "invalid_request",
    scope: SHAPE_IN_CLOUD,
    message: "The image did not finish booting on Azure.",
    next: "Check that `image_id` is a generalised image that runs cloud-init. Without `image_id`, launch again.",
  },
  {
    codes: [
      "VMExtensionProvisioningError",
      "VMExtensionProvisioningTimeout",
      "VMExtensionHandlerNonTransientError",
    ],
    class: "invalid_request",
    scope: SHAPE_IN_CLOUD,
    message: "Azure could not install the GPU driver.",
    next: "Check that the machine can reach the internet, or give an `image_id` that has the driver.",
  },
  {
    codes: ["GalleryImageNotFound"],
    class: "invalid_request",
    scope: WHOLE_REGION,
    message: "The gallery image is not in the Azure region.",
    next: "Check `image_id`, and launch in a region that the image is replicated to.",
  },
  {
    codes: INVALID_CODES,
    when: ABOUT_THE_SIZE,
    class: "invalid_request",
    scope: SHAPE_IN_CLOUD,
    message: "Azure refused the request for this size.",
  },
  {
    codes: INVALID_CODES,
    class: "invalid_request",
    scope: WHOLE_CLOUD,
    message: "Azure refused the request.",
    next: "Check the task's `resources` and the `azure` section of your config.",
  },
  {
    codes: ["TooManyRequests", "SubscriptionRequestsThrottled"],
    class: "transient",
    message: "Azure is limiting the rate of requests.",
  },
  {
    codes: [
      "RetryableErrorDueToAnotherOperation",
      "AnotherOperationInProgress",
      "RetryableError",
      "OperationPreempted",
      "ReferencedResourceNotProvisioned",
    ],
    class: "transient",
    message: "Azure is busy with another change to the same resource.",
  },
  {
    codes: ["ResourceGroupBeingDeleted"],
    class: "transient",
    message: "Azure is still deleting the resource group.",
  },
  {
    codes: ["NicReservedForAnotherVm"],
    class: "transient",
    message: "Azure holds a network interface for three minutes after a failed create.",
  },
  {
    codes: [
      "PublicIPAddressCannotBeDeleted",
      "InUseSubnetCannotBeDeleted",
      "InUseNetworkSecurityGroupCannotBeDeleted",
      "NicInUse",
    ],
    class: "transient",
    message: "A part of the cluster's network in Azure is still in use.",
  },
  {
    codes: [...ABSENT, "InvalidResourceReference", "PrincipalNotFound"],
    class: "eventual_consistency",
    message: "Azure does not find a resource, which may be too new to show.",
  },
];

export const SERVER_FAULTS = [
  "InternalServerError",
  "InternalExecutionError",
  "InternalOperationError",
  "GatewayTimeout",
];
