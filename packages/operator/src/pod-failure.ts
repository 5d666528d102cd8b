// Finds out why a driver's pod is not ready. Its status has the cause only if it has crashed or cannot be started.
import { isIPv6 } from 'node:net';
import { EVENTS, type KubeClient, type Stored } from '@hawser/kube';
import { type Pod, isDeleting, isReady } from '@hawser/kube-controllers/internal';
import { withTimeout } from '@hawser/sdk/util';
import { whyUnschedulable } from './redundancy.js';

/** Longer than the driver's slowest check, which takes up to 5 s. */
const PROBE_MS = 6000;

/** By the name of the volume that kubelet could not mount. */
const MOUNT_REMEDIES: ReadonlyMap<string, string> = new Map([
  ['kubelet', "Set kubeletDir to kubelet's --root-dir."],
  [
    'modules',
    "Set the chart's value settings.modulesDir to the folder of the kernel's modules, or to none if the nodes have no such folder.",
  ],
  ['keys', "Create it in Hawser's namespace, or correct spec.keyProviders in the StorageBackend."],
  ['secret', "Create that Secret in Hawser's namespace, or correct its name in the StorageBackend."],
]);

/** The cause for the first pod that has one. A pod that only lacks a node comes last. */
export async function findPodFailure(
  client: KubeClient,
  pods: readonly Stored<Pod>[],
  signal: AbortSignal,
): Promise<string | undefined> {
  const unready = pods.filter((pod) => !isReady(pod) && !isDeleting(pod));
  for (const pod of unready.sort((a, b) => Number(!a.spec?.nodeName) - Number(!b.spec?.nodeName))) {
    const why = await failureOf(client, pod, signal);
    if (why) return `Pod ${pod.metadata.name}${pod.spec?.nodeName ? ` on ${pod.spec.nodeName}` : ''}: ${why}`;
  }
  return undefined;
}

async function failureOf(client: KubeClient, pod: Stored<Pod>, signal: AbortSignal): Promise<string | undefined> {
  const [container] = pod.status?.containerStatuses ?? [];
  if (!pod.spec?.nodeName) return whyUnschedulable(pod);
  // When a kubelet goes silent, Kubernetes marks its pods as not ready, and leaves their containers' status as it was.
  if (container?.ready) return 'Its node is not ready.';
  if (container?.started) return askDriver(pod, signal);
  const ended = container?.state?.terminated ?? container?.lastState?.terminated;
  if (ended) return ended.message?.trim().split('\n').at(-1) ?? ended.reason;
  if (container?.state?.running) return undefined;
  return container?.state?.waiting?.message ?? (await mountFailureOf(client, pod, signal));
}

/** kubelet keeps only the status code of a failed probe, so the operator asks again for the text. */
async function askDriver({ spec, status }: Pod, signal: AbortSignal): Promise<string | undefined> {
  const address = status?.podIP;
  const port = spec?.containers[0]?.ports?.[0]?.containerPort;
  if (address === undefined || port === undefined) return undefined;
  const url = `http://${isIPv6(address) ? `[${address}]` : address}:${port}/readyz`;
  try {
    return await withTimeout(PROBE_MS, signal, async (limit) => {
      const response = await fetch(url, { signal: limit, redirect: 'error' });
      const text = await response.text();
      return response.ok ? undefined : text.trim().replaceAll('\n', ' ');
    });
  } catch {
    signal.throwIfAborted();
    return `It is not ready, and the operator cannot reach ${url} to ask why. Run \`hawser doctor\` in the pod.`;
  }
}

/** A pod whose volume cannot be mounted says only `ContainerCreating`. The cause is in an Event. */
async function mountFailureOf(
  client: KubeClient,
  { metadata: { namespace, uid } }: Stored<Pod>,
  signal: AbortSignal,
): Promise<string | undefined> {
  const fieldSelector = `involvedObject.uid=${uid},reason=FailedMount`;
  const events = await client.list(EVENTS, { namespace, fieldSelector }, signal);
  const failures = events
    .sort((a, b) => (b.lastTimestamp ?? '').localeCompare(a.lastTimestamp ?? ''))
    .map(({ message = '' }) => /for volume "(.+?)" : (.+)/.exec(message));
  const [, volume, cause] = failures.find((match) => match !== null) ?? [];
  if (volume === undefined || cause === undefined) return undefined;
  return `Its volume "${volume}" cannot be mounted: ${cause}. ${MOUNT_REMEDIES.get(volume) ?? ''}`.trim();
}
