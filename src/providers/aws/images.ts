// What a machine boots from: its image, and the disk made of that.

import {
  type BlockDeviceMapping,
  DescribeImagesCommand,
  type EbsBlockDevice,
  type Image,
  type InstanceTypeInfo,
} from "@aws-sdk/client-ec2";
import { GetParameterCommand } from "@aws-sdk/client-ssm";
import type { Catalog } from "../../catalog/catalog.ts";
import { failure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";
import { SHAPE_IN_REGION, WHOLE_CLOUD, WHOLE_REGION } from "../../protocol/scopes.ts";
import { DEFAULT_DISK_GB } from "../../task/defaults.ts";
import type { DiskTier } from "../../task/types.ts";
import { machineImageOf } from "../runtime/containers.ts";
import type { Api } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import { tolerate } from "./errors.ts";

const MAX_MAGNETIC_GB = 1024;
const NEURON_TYPES = /^(trn\d|inf2)/;
/** Older NVIDIA cards, shares of a card and other makers' chips, which AWS's current images cannot drive. */
const TYPES_WITHOUT_IMAGE = /^(p2|p3|p3dn|g2|g3|g3s|g4ad|g6f|gr6f|inf1|dl1|dl2q)\./;

export function hasDefaultImage({ instanceType }: Offer): boolean {
  return !TYPES_WITHOUT_IMAGE.test(instanceType);
}

export async function chooseImage(
  { api, allocation, operation }: Cluster,
  catalog: Catalog,
  type: InstanceTypeInfo,
  usesEfa: boolean,
): Promise<string> {
  const { offer } = allocation;
  const named = machineImageOf(allocation);
  if (named?.startsWith("skypilot:")) {
    const { content } = await catalog.images("aws", operation.config);
    const listed = content.find(({ tag, region }) => tag === named && region === api.region);
    if (!listed) throw noImage(`The catalog has no image ${named} in ${api.region}.`);
    return listed.id;
  }
  if (named) return named;

  const isArm = type.ProcessorInfo?.SupportedArchitectures?.includes("arm64") === true;
  const Name = defaultImageParameter(offer, isArm, usesEfa);
  const found = await api.ssm(new GetParameterCommand({ Name })).catch(tolerate("ParameterNotFound"));
  if (found?.Parameter?.Value) return found.Parameter.Value;
  throw failure("invalid_request", `AWS publishes no image for ${offer.instanceType} in ${api.region}.`, {
    detail: `There is no parameter ${Name}.`,
    next: "Name one in `image_id`.",
    scope: SHAPE_IN_REGION,
  });
}

/** Their publishers keep these pointed at the current image. */
function defaultImageParameter(
  { instanceType, accelerator }: Offer,
  isArm: boolean,
  usesEfa: boolean,
): string {
  if (NEURON_TYPES.test(instanceType))
    return "/aws/service/neuron/dlami/multi-framework/ubuntu-24.04/latest/image_id";
  // The GPU image is also the one that has EFA's software.
  if (accelerator || usesEfa)
    return `/aws/service/deeplearning/ami/${isArm ? "arm64" : "x86_64"}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id`;
  return `/aws/service/canonical/ubuntu/server/24.04/stable/current/${isArm ? "arm64" : "amd64"}/hvm/ebs-gp3/ami-id`;
}

export async function describeImage(api: Api, id: string): Promise<Image> {
  const { Images: [image] = [] } = await api.ec2(new DescribeImagesCommand({ ImageIds: [id] }));
  if (!image) throw noImage(`There is no image ${id} in ${api.region} that the account may use.`);
  return image;
}

function noImage(message: string): Error {
  return failure("invalid_request", message, { next: "Check `image_id`.", scope: WHOLE_REGION });
}

/** Every disk that the image brings goes with the machine, whatever the image says. */
export function disksOf({ allocation }: Cluster, image: Image, isEncrypted: boolean): BlockDeviceMapping[] {
  const { diskSizeGb = null, diskTier = null } = allocation.resources ?? {};
  const disks = (image.BlockDeviceMappings ?? []).filter(({ Ebs }) => Ebs);
  const root = disks.find(({ DeviceName }) => DeviceName === image.RootDeviceName);
  const minimumGb = root?.Ebs?.VolumeSize ?? 0;
  if (diskSizeGb !== null && diskSizeGb < minimumGb) {
    throw failure("invalid_request", `The image ${image.ImageId} does not fit in ${diskSizeGb} GB.`, {
      next: `Set \`disk_size\` to at least ${minimumGb}.`,
      scope: WHOLE_CLOUD,
    });
  }
  const sizeGb = diskSizeGb ?? Math.max(DEFAULT_DISK_GB, minimumGb);
  const common = { DeleteOnTermination: true, ...(isEncrypted && { Encrypted: true }) };
  return [
    {
      DeviceName: image.RootDeviceName,
      Ebs: { ...common, VolumeSize: sizeGb, ...performanceOf(diskTier ?? "medium", sizeGb) },
    },
    ...disks.filter((disk) => disk !== root).map(({ DeviceName }) => ({ DeviceName, Ebs: common })),
  ];
}

/** AWS allows a small disk only so many operations for each GB. */
function performanceOf(tier: DiskTier, sizeGb: number): EbsBlockDevice {
  if (tier === "low") return { VolumeType: sizeGb <= MAX_MAGNETIC_GB ? "standard" : "gp3" };
  if (tier === "ultra" || tier === "best")
    return { VolumeType: "io2", Iops: Math.min(20_000, sizeGb * 1000) };
  const iops = Math.max(3000, Math.min(tier === "high" ? 7000 : 3500, sizeGb * 500));
  return { VolumeType: "gp3", Iops: iops, Throughput: Math.floor(iops / 16) };
}
