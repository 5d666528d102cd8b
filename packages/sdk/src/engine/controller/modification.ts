import { type Call, withSignal } from '../../contracts/call.js';
import { messageOf } from '../../errors.js';
import type { IoLimits } from '../../host/io-limits.js';
import { type Holder, usersOf } from '../../ledger/hold.js';
import { withTimeout } from '../../util/time.js';
import type { ClassParameters, HandleRequest } from '../api.js';
import type { ControllerCore } from '../core.js';
import { readMutable, refuseGiven } from '../volumes/class-parameters.js';
import { limitLabels, readLimits } from '../volumes/labels.js';

const ANSWER_MS = 10_000;

/** The labels keep the limits for later mounts, and the hold brings them to a node that is away now. */
export async function modifyVolume(
  core: ControllerCore,
  { handle, parameters: given }: HandleRequest & { readonly parameters: ClassParameters },
  call: Call,
): Promise<{ unenforced?: string }> {
  const { backend, catalog, ledger } = core;
  const { key, volume } = await catalog.steadyVolume(handle, call);
  const { limits: changed, parameters } = readMutable(backend, given);
  if (volume.kind !== 'block') refuseGiven(changed, `${handle} is none`);
  if (parameters !== undefined)
    await call.step('modifying', () =>
      catalog.ability('modification', 'modify volumes').modifyParameters(volume.ref, parameters, call),
    );
  const labels = limitLabels(changed);
  if (volume.kind !== 'block' || Object.keys(labels).length === 0) return {};

  await call.step('saving the limits', () => backend.volumes.label(volume.ref, labels, call));
  const limits = readLimits({ ...volume.labels, ...labels }) ?? {};
  const holders = usersOf(await ledger.get(key, call));
  const problems = await Promise.all(holders.map((holder) => tell(core, key, holder, limits, call)));
  return { unenforced: problems.find(Boolean) };
}

async function tell(
  core: ControllerCore,
  key: string,
  { node, token }: Holder,
  limits: IoLimits,
  call: Call,
): Promise<string | undefined> {
  await core.ledger.changeHolder(key, token, call, (own) => ({ ...own, limits }));
  try {
    const { unenforced } = await withTimeout(ANSWER_MS, call.signal, (signal) =>
      core.onNode(node).limit({ key, token }, withSignal(call, signal)),
    );
    return unenforced && `On node ${node}: ${unenforced}`;
  } catch (error) {
    call.signal.throwIfAborted();
    return `Node ${node} has not applied the limits yet, and will as soon as it can. ${messageOf(error)}`;
  }
}
