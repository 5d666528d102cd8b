import { type KubeObject, type Resource, type Stored, Watch, WorkQueue, type WorkQueueOptions } from '@hawser/kube';
import { PermissionDenied, messageOf } from '@hawser/sdk';
import { Loop } from '@hawser/sdk/util';
import { isDeleting } from '../metadata.js';
import type { ReconcileContext } from './context.js';

const INSTALLED_CHECK_MS = 10_000;

/**
 * Reconciles the objects of one kind that pass `needsWork`, as soon as the cluster serves one of its `versions`. If `reconcile`
 * returns a number, it runs again after that many milliseconds.
 */
export async function runReconciler<T extends KubeObject>(
  context: ReconcileContext,
  versions: readonly Resource<T>[],
  needsWork: (object: Stored<T>) => boolean,
  reconcile: (context: ReconcileContext, name: string, signal: AbortSignal) => Promise<unknown>,
  signal: AbortSignal,
  retry: Pick<WorkQueueOptions, 'maxRetryMs'> = {},
): Promise<void> {
  const { client } = context;
  const { log } = context.engine;
  const resource = await waitUntilServed(context, versions, signal);
  if (!resource) return;
  const unfinished = new Set<string>();
  const changed = new Set<string>();
  const attempt = async (name: string, run: AbortSignal): Promise<void> => {
    unfinished.add(name);
    const waitMs = await reconcile(context, name, run);
    if (typeof waitMs === 'number') queue.addAfter(name, waitMs);
    unfinished.delete(name);
    // The run succeeded, so handle any change that arrived meanwhile.
    if (changed.delete(name)) queue.add(name);
  };
  const queue: WorkQueue = new WorkQueue(attempt, { name: resource.plural, log, ...retry });
  const watch = new Watch(client, resource, { log, filter: needsWork }).onChange((name, object, previous) => {
    if (!object) return;
    // A failed run writes its error to the object. That change must not trigger a run before the back-off ends.
    const wasJustDeleted = isDeleting(object) && !(previous && isDeleting(previous));
    if (unfinished.has(name) && !wasJustDeleted) changed.add(name);
    else queue.add(name);
  });
  await watch.start(signal);
  await queue.run(signal);
}

/** Returns the first of a kind's versions that this process can list, or `undefined` once the signal has aborted. */
export async function waitUntilServed<T extends KubeObject>(
  { client, engine }: ReconcileContext,
  versions: readonly Resource<T>[],
  signal: AbortSignal,
): Promise<Resource<T> | undefined> {
  let served: Resource<T> | undefined;
  let warned = false;
  const find = async (): Promise<void> => {
    let failure: unknown;
    for (const resource of versions) {
      try {
        await client.list(resource, { fieldSelector: 'metadata.name=any' }, signal);
        served = resource;
        return;
      } catch (error) {
        failure = error;
      }
      if (failure instanceof PermissionDenied && !warned) {
        warned = true;
        const message = `Hawser leaves ${resource.plural} alone until it may list them. Compare its rights with the chart's.`;
        engine.log.warn(message, { error: messageOf(failure) });
      }
    }
    throw failure;
  };
  // Many clusters never get the snapshot CRDs, so any other failure is no reason to warn.
  const debug = engine.log.debug.bind(engine.log);
  const log = { debug, info: debug, warn: debug, error: debug };
  await new Loop({ name: 'looking for a kind', log, maxBackOffMs: INSTALLED_CHECK_MS }, find).runUntilSuccess(signal);
  return served;
}
