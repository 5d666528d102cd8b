import type { Stored } from '@hawser/kube';
import { InvalidArgument, messageOf, z } from '@hawser/sdk';
import { parse } from 'yaml';
import type { Claim, Pod } from '../kinds.js';
import { ownedBy } from '../metadata.js';
import { bytesOf } from './quantity.js';

/** How released volumes are emptied. */
export interface Recycler {
  /** Runs the default pod, and must have `find`. */
  readonly image?: string;
  /** A Pod in YAML, in place of the default. It must mount the volume named `volume`, which Hawser adds. */
  readonly template?: string;
  /** The pod's deadline is the larger of this, 300 by default, and `secondsPerGib` for each GiB. */
  readonly minimumSeconds?: number;
  /** 30 by default. */
  readonly secondsPerGib?: number;
}

const VOLUME = 'volume';
const strings = z.record(z.string(), z.string()).optional();

// The API server checks the other fields.
const mounts = z.array(z.looseObject({ name: z.string(), mountPath: z.string() })).optional();
const templateSchema = z.object({
  metadata: z.object({ labels: strings, annotations: strings }).optional(),
  spec: z.looseObject({
    containers: z.array(z.looseObject({ name: z.string(), volumeMounts: mounts })),
    volumes: z.array(z.looseObject({ name: z.string() })).optional(),
  }),
});

export function parseRecyclerTemplate(text: string): Pod {
  let template;
  try {
    template = templateSchema.parse(parse(text));
  } catch (cause) {
    const why = cause instanceof z.ZodError ? z.prettifyError(cause) : messageOf(cause);
    throw new InvalidArgument(`The recycler's template is not a Pod: ${why.replace(/\s+/g, ' ')}`, { cause });
  }
  // Such a pod would succeed, and the next tenant would get the data.
  if (!template.spec.containers.some(({ volumeMounts }) => volumeMounts?.some(({ name }) => name === VOLUME)))
    throw new InvalidArgument(`No container of the recycler's template mounts the volume named "${VOLUME}".`);
  return template;
}

/** Named for the claim's uid, so that the pod of an earlier recycling is never mistaken for this one. */
export function recyclerName({ metadata }: Stored<Claim>): string {
  return `recycle-${metadata.uid}`;
}

/** The pod that empties what `claim` is bound to. It carries the labels of the claim. */
export function recyclerPod(recycler: Recycler, claim: Stored<Claim>): Pod {
  const { template, minimumSeconds = 300, secondsPerGib = 30 } = recycler;
  const { metadata, spec } = template === undefined ? defaultPod(recycler) : parseRecyclerTemplate(template);
  const gib = bytesOf(claim.spec?.resources?.requests) / 2 ** 30;
  return {
    metadata: {
      name: recyclerName(claim),
      namespace: claim.metadata.namespace,
      labels: { ...metadata?.labels, ...claim.metadata.labels },
      annotations: metadata?.annotations,
      ownerReferences: ownedBy(claim),
    },
    spec: spec && {
      automountServiceAccountToken: false,
      ...spec,
      restartPolicy: 'Never',
      activeDeadlineSeconds: Math.max(minimumSeconds, Math.ceil(gib * secondsPerGib)),
      volumes: [
        ...(spec.volumes?.filter(({ name }) => name !== VOLUME) ?? []),
        { name: VOLUME, persistentVolumeClaim: { claimName: claim.metadata.name } },
      ],
    },
  };
}

function defaultPod({ image }: Recycler): Pod {
  if (image === undefined) throw new InvalidArgument('Recycling needs --recycler-image or --recycler-template.');
  const container = {
    name: 'recycle',
    image,
    imagePullPolicy: 'IfNotPresent',
    command: ['find', '/volume', '-mindepth', '1', '-delete'],
    volumeMounts: [{ name: VOLUME, mountPath: '/volume' }],
    resources: { requests: { cpu: '10m', memory: '16Mi' } },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    // Root, with just what it takes to remove other users' files.
    securityContext: {
      runAsUser: 0,
      allowPrivilegeEscalation: false,
      capabilities: { drop: ['ALL'], add: ['DAC_OVERRIDE', 'FOWNER'] },
    },
  };
  // A volume on a tainted node can be emptied nowhere else.
  return { spec: { containers: [container], tolerations: [{ operator: 'Exists', effect: 'NoSchedule' }] } };
}
