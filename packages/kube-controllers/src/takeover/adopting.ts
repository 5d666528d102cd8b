import { type KubeObject, type Stored, Watch, WorkQueue } from '@hawser/kube';
import { type PersistentVolume, SNAPSHOT_CONTENTS } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { type ReconcileContext, withFailureEvent } from '../volumes/context.js';
import { waitUntilServed } from '../volumes/reconciler.js';
import type { Adoptions } from './adoptions.js';

/** What is refused usually stays so, and whatever needs a volume sooner adopts it itself. */
const MAX_RETRY_MS = 2 * 60_000;

/** Adopts every PV and VolumeSnapshotContent of the old drivers, in queues of their own, so that no claim waits for that. */
export async function runAdoption(
  context: ReconcileContext,
  adoptions: Adoptions,
  volumes: Watch<PersistentVolume>,
  signal: AbortSignal,
): Promise<void> {
  const { client, engine } = context;
  const { log, takenOver } = engine;

  const adoptAll = <T extends KubeObject>(
    name: string,
    watch: Watch<T>,
    isWanted: (object: Stored<T>) => boolean,
    adopt: (object: Stored<T>, signal: AbortSignal) => Promise<unknown>,
  ): Promise<void> => {
    const reconcile = async (key: string, run: AbortSignal): Promise<void> => {
      const object = watch.get(key);
      if (object && isWanted(object)) await adopt(object, run);
    };
    const queue = new WorkQueue(reconcile, { name, log, maxRetryMs: MAX_RETRY_MS });
    watch.onChange((key, object, previous) => {
      if (previous && previous.metadata.uid !== object?.metadata.uid) adoptions.forget(previous);
      if (object && isWanted(object)) queue.add(key);
    });
    for (const { metadata } of watch.list().filter(isWanted)) queue.add(metadata.name);
    return queue.run(signal);
  };

  // What is being deleted is left to its removal, which would race with this.
  const adoptVolumes = (): Promise<void> =>
    adoptAll(
      'taking over volumes',
      volumes,
      ({ spec, status }) =>
        takenOver.includes(spec?.csi?.driver ?? '') &&
        !(status?.phase === 'Released' && spec?.persistentVolumeReclaimPolicy === 'Delete'),
      async (volume, run) => {
        await withFailureEvent(context, volume, 'TakeoverFailed', () => adoptions.volume(volume, run));
        await withFailureEvent(context, volume, 'FailoverRefused', () => adoptions.applyFailover(volume, run));
      },
    );
  const adoptSnapshots = async (): Promise<void> => {
    if (!engine.abilities.snapshots || !(await waitUntilServed(context, [SNAPSHOT_CONTENTS], signal))) return;
    const contents = new Watch(client, SNAPSHOT_CONTENTS, { log });
    await contents.start(signal);
    await adoptAll(
      'taking over snapshots',
      contents,
      (content) => takenOver.includes(content.spec.driver) && !isDeleting(content),
      (content, run) => withFailureEvent(context, content, 'TakeoverFailed', () => adoptions.snapshot(content, run)),
    );
  };
  await Promise.all([adoptVolumes(), adoptSnapshots()]);
}
