import type { Stored } from '@hawser/kube';
import { InvalidArgument, type Topology, z } from '@hawser/sdk';
import type { CreateVolumeRequest, Usage } from '@hawser/sdk/engine';
import type { Claim, StorageClass } from '../kinds.js';
import type { FrontEnd } from '../names.js';
import { RESERVED, checkStorageClassKeys } from './class-keys.js';
import { bytesOf } from './quantity.js';
import { type SecretUse, secretRef } from './secrets.js';

const strings = z.record(z.string(), z.string());
const accessModes = z.array(z.enum(['ReadWriteOnce', 'ReadWriteOncePod', 'ReadOnlyMany', 'ReadWriteMany']));
const secret = z.object({ name: z.string(), namespace: z.string() }).optional();

/** Everything needed to create a volume and its PV, even after the claim and the class are gone. */
export const intentSchema = z.object({
  /** 2 if it has an `attributesClass`, which a Hawser that reads only 1 would drop. */
  version: z.literal([1, 2]),
  /** Of the volume and of the PV. */
  name: z.string(),
  frontEnd: z.enum(['csi', 'flex']),
  claim: z.object({ name: z.string(), namespace: z.string().optional(), uid: z.string() }),
  className: z.string(),
  parameters: strings,
  attributesClass: z.object({ name: z.string(), parameters: strings }).optional(),
  size: z.number(),
  accessModes,
  block: z.boolean(),
  mountOptions: z.array(z.string()).optional(),
  reclaimPolicy: z.string(),
  origin: z.object({ kind: z.enum(['snapshot', 'volume']), handle: z.string() }).optional(),
  /** The driver that was taken over, if the origin or else the class is one of its. */
  oldDriver: z.string().optional(),
  requisite: z.array(strings),
  preferred: z.array(strings).optional(),
  secrets: z.object({
    provisioner: secret,
    controllerPublish: secret,
    controllerExpand: secret,
    controllerModify: secret,
    nodeStage: secret,
    nodePublish: secret,
    nodeExpand: secret,
  }),
});

export type ProvisioningIntent = z.infer<typeof intentSchema>;

export function volumeNameOf({ metadata }: Stored<Claim>): string {
  return `pvc-${metadata.uid}`;
}

/** What a claim refers to, once that has been looked up. */
interface ResolvedClaim extends Pick<ProvisioningIntent, 'origin' | 'oldDriver' | 'preferred' | 'attributesClass'> {
  readonly frontEnd: FrontEnd;
  /** Where the volume may be, in place of the class's `allowedTopologies`. */
  readonly requisite?: Topology[];
}

export function intentOf(
  claim: Stored<Claim>,
  storageClass: Stored<StorageClass>,
  { frontEnd, origin, oldDriver, requisite, preferred, attributesClass }: ResolvedClaim,
): ProvisioningIntent {
  const { spec = {}, metadata } = claim;
  const { parameters = {}, mountOptions, reclaimPolicy = 'Delete' } = storageClass;
  const block = spec.volumeMode === 'Block';
  checkStorageClassKeys(parameters);
  if (spec.selector) throw new InvalidArgument('A claim with a selector binds only to a PV that exists. Remove it.');
  if (frontEnd === 'flex' && (block || mountOptions?.length))
    throw new InvalidArgument('FlexVolume has neither raw block volumes nor mountOptions. Use a CSI class.');
  const name = volumeNameOf(claim);
  const ref = (use: SecretUse): ReturnType<typeof secretRef> => secretRef(parameters, use, name, claim);
  return {
    version: attributesClass ? 2 : 1,
    name,
    frontEnd,
    claim: { name: metadata.name, namespace: metadata.namespace, uid: metadata.uid },
    className: storageClass.metadata.name,
    parameters,
    attributesClass,
    size: bytesOf(spec.resources?.requests),
    accessModes: accessModes.parse(spec.accessModes),
    block,
    mountOptions,
    reclaimPolicy,
    origin,
    oldDriver,
    requisite: requisite ?? allowedTopologiesOf(storageClass),
    preferred,
    secrets: {
      provisioner: ref('provisioner'),
      controllerPublish: ref('controller-publish'),
      controllerExpand: ref('controller-expand'),
      controllerModify: ref('controller-modify'),
      nodeStage: ref('node-stage'),
      nodePublish: ref('node-publish'),
      nodeExpand: ref('node-expand'),
    },
  };
}

export function requestOf({
  name,
  size,
  claim,
  origin,
  requisite,
  preferred,
  ...intent
}: ProvisioningIntent): CreateVolumeRequest {
  // These come last, so that a class cannot name another claim.
  const parameters = {
    ...intent.parameters,
    [`${RESERVED}pvc/name`]: claim.name,
    [`${RESERVED}pvc/namespace`]: claim.namespace ?? '',
  };
  const usages = intent.accessModes.map((mode): Usage => ({
    mode,
    block: intent.block,
    mountFlags: intent.mountOptions,
  }));
  const mutableParameters = intent.attributesClass?.parameters;
  return { name, size: { required: size }, usages, parameters, mutableParameters, origin, requisite, preferred };
}

/** Each term allows every combination of its keys' values. */
export function allowedTopologiesOf({ allowedTopologies = [] }: StorageClass): Topology[] {
  return allowedTopologies.flatMap(({ matchLabelExpressions = [] }) =>
    matchLabelExpressions.reduce<Topology[]>(
      (topologies, { key, values }) =>
        topologies.flatMap((topology) => values.map((value) => ({ ...topology, [key]: value }))),
      [{}],
    ),
  );
}
