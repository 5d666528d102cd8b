import type { Call } from '../../contracts/call.js';
import { InvalidArgument, toHawserError } from '../../errors.js';
import type { ClassParameters, VolumeOrigin } from '../api.js';
import { type TransferContext, longCaller } from './context.js';
import { nodeOf } from './ends.js';
import type { Scratch } from './scratch.js';
import type { OriginInfo } from './table.js';

/** A volume that nobody writes to, and the node that is to read it. */
export interface Source {
  readonly handle: string;
  readonly node: string;
  /** Those of its origin. */
  readonly parameters: ClassParameters;
}

/** A volume is read from a snapshot where there are any, so that its users can go on. A snapshot is read by restoring it. */
export async function prepareSource(
  context: TransferContext,
  scratch: Scratch,
  origin: VolumeOrigin,
  { kind, encryption, ...info }: OriginInfo,
  given: ClassParameters | undefined,
  call: Call,
): Promise<Source> {
  const { backend, volumes } = context;
  const [{ id, name }, caller] = [scratch, longCaller(call)];
  const parameters = { ...info.parameters, ...given };
  if (!backend.snapshots)
    return { handle: origin.handle, node: nodeOf(context, await volumes.getVolume(origin, caller)), parameters };

  const { handle } =
    origin.kind === 'snapshot'
      ? origin
      : await scratch.make('snapshot', () => volumes.createSnapshot({ name, volume: origin.handle }, caller));
  const request = {
    name,
    usages: [{ mode: 'ReadWriteOnce', block: kind === 'block' }],
    parameters: {
      ...parameters,
      ...(encryption && { encrypted: 'true' }),
      ...(encryption?.key && { encryptionKMSID: encryption.key.provider }),
    },
    origin: { kind: 'snapshot', handle },
    draft: { state: 'scratch', id },
  } as const;
  const restored = await scratch
    .make('volume', () => volumes.createVolume(request, caller))
    .catch((cause: unknown) => {
      const { code, message } = toHawserError(cause);
      if (code !== 'InvalidArgument') throw cause;
      throw new InvalidArgument(
        `${info.name} is read by restoring a snapshot, so give the parameters of its class. ${message}`,
        { cause },
      );
    });
  return { handle: restored.handle, node: nodeOf(context, restored), parameters };
}
