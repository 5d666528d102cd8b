import type { Channels } from '../../cluster/channels.js';
import type { Membership } from '../../cluster/membership.js';
import type { Router } from '../../cluster/routing/router.js';
import type { Store } from '../../contracts/store.js';
import { InvalidArgument } from '../../errors.js';
import type { Caller, Jobs, VolumeInfo } from '../api.js';
import type { DraftRequest } from '../controller/creation.js';
import type { VolumeOperations } from '../controller/table.js';
import type { ControllerCore } from '../core.js';
import type { MoveOrchestrator } from './api.js';
import type { TransferOperations } from './table.js';

/** What an embedder adds to transfers. */
export interface TransferOptions {
  /** The IP address on which this node waits for the other end of a transfer. By default it offers all of its own. */
  readonly transferAddress?: string;
  /** Without one, a move waits until somebody unmounts the volume. */
  readonly moveOrchestrator?: MoveOrchestrator;
  /** Opens the store of another back end in this cluster, so that its volumes can be copied from. The engine closes it. */
  readonly openStoreOf?: (backend: string) => Promise<Store>;
}

/** What the controller's part in a transfer works with. */
export interface TransferContext extends ControllerCore, TransferOptions {
  /** These see the volumes that are hidden from users. */
  readonly volumes: VolumeOperations & { createVolume(request: DraftRequest, caller?: Caller): Promise<VolumeInfo> };
  readonly steps: TransferOperations;
  readonly allJobs: Jobs;
  readonly membership: Membership;
  readonly channels: Channels;
  /** Only for a `node`-scope back end on a cluster. */
  readonly router?: Router;
}

const DAY_MS = 24 * 3600_000;

/** For work that takes as long as the volume is large. */
export function longCaller({ signal, secrets, driver, timeoutMs = DAY_MS }: Caller = {}): Caller {
  return { signal, secrets, driver, timeoutMs };
}

export function otherKind(name: string, kind: VolumeInfo['kind']): InvalidArgument {
  return new InvalidArgument(
    `The data for volume ${name} is that of a ${kind} volume, and its parameters make none. Choose others.`,
  );
}
