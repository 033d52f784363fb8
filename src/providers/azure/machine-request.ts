// The body of the request that makes a machine. Pure, and the same at every try.

import { DEFAULT_DISK_GB } from "../../task/defaults.ts";
import type { Allocation } from "../provider.ts";
import type { BootImage } from "./images.ts";
import type { NodeLayout, Notes } from "./layout.ts";
import type { Size } from "./sizes.ts";

export const LOGIN_USER = "azureuser";
/** Never evicted for its price, and never dearer than on demand. */
const ANY_PRICE = -1;

export interface Blueprint {
  size: Size;
  image: BootImage;
  notes: Notes;
  publicKey: string;
  bootScript: string;
}

export function diskGbOf({ resources }: Allocation): number {
  return resources?.diskSizeGb ?? DEFAULT_DISK_GB;
}

/** `placement` holds the machine's references to the groups that keep the nodes together. */
export function machineRequest(
  allocation: Allocation,
  node: NodeLayout,
  blueprint: Blueprint,
  placement: object,
) {
  const { offer, resources } = allocation;
  const { size, image, notes, publicKey, bootScript } = blueprint;
  const { identity, reservation } = notes;
  const isPremium = size.hasPremiumDisks && resources?.diskTier !== "low";
  const maxPrice = resources?.maxHourlyCost ? Number(resources.maxHourlyCost.toFixed(5)) : ANY_PRICE;
  return {
    ...(reservation?.zone && { zones: [reservation.zone] }),
    identity: identity
      ? { type: "UserAssigned", userAssignedIdentities: { [identity]: {} } }
      : { type: "SystemAssigned" },
    properties: {
      hardwareProfile: { vmSize: offer.instanceType },
      storageProfile: {
        imageReference: image.reference,
        osDisk: {
          name: node.name,
          createOption: "FromImage",
          deleteOption: "Delete",
          diskSizeGB: diskGbOf(allocation),
          managedDisk: { storageAccountType: isPremium ? "Premium_LRS" : "StandardSSD_LRS" },
        },
      },
      osProfile: {
        computerName: node.name,
        adminUsername: LOGIN_USER,
        // Unlike user data, this cannot be read back through the API, and it holds the host key.
        customData: Buffer.from(bootScript).toString("base64"),
        linuxConfiguration: {
          disablePasswordAuthentication: true,
          ssh: { publicKeys: [{ path: `/home/${LOGIN_USER}/.ssh/authorized_keys`, keyData: publicKey }] },
        },
      },
      networkProfile: {
        networkInterfaces: [
          { id: node.networkInterface, properties: { primary: true, deleteOption: "Delete" } },
        ],
      },
      // A subscription can make Trusted Launch, and with it Secure Boot, the default.
      ...(image.hasUnsignedDrivers && { securityProfile: { securityType: "Standard" } }),
      // An evicted machine that was kept would go on costing for its disk, and holding quota.
      ...(offer.spot && { priority: "Spot", evictionPolicy: "Delete", billingProfile: { maxPrice } }),
      ...(reservation && { capacityReservation: { capacityReservationGroup: { id: reservation.group } } }),
      ...placement,
    },
  };
}
