import { peekManifest } from '../../archive/archive-reader.js';
import type { Manifest } from '../../archive/manifest.js';
import { formatSize } from '../../backend/size.js';
import type { Call } from '../../contracts/call.js';
import { AlreadyExists, OutOfRange } from '../../errors.js';
import { LUKS_HEADER_BYTES } from '../../host/luks.js';
import { endChannel, writeTo } from '../../util/streams.js';
import { abortable } from '../../util/time.js';
import type { CreateVolumeRequest, VolumeInfo } from '../api.js';
import { resolveClass } from '../volumes/class-parameters.js';
import type { ImportRequest } from './api.js';
import { type TransferContext, otherKind } from './context.js';
import { listenFor, refuseOlderNodes, runEnds } from './ends.js';
import { makeFilled } from './filling.js';
import { Scratch } from './scratch.js';
import type { Received } from './work.js';

export async function importVolume(
  context: TransferContext,
  given: ImportRequest,
  input: AsyncIterable<Uint8Array>,
  operation: Call,
): Promise<VolumeInfo> {
  const { channels, jobRunner } = context;
  const { name } = given;
  const { manifest, archive } = await operation.step('waiting for the archive', () =>
    abortable(peekManifest(input), operation.signal),
  );
  const request = withDefaults(context, given, manifest);
  await refuseOlderNodes(context, operation);

  const { volume, isNew } = await jobRunner.run(
    { kind: 'import', subject: name, endsWithCaller: true },
    operation,
    (call) =>
      Scratch.around(context, `import ${name}`, call, (scratch) =>
        makeFilled(context, scratch, request, call, async ({ node, ...draft }) => {
          const via = await listenFor(context, node, undefined, call);
          const send = ({ signal }: Call): Promise<void> =>
            channels.use(via, signal, async (channel) => {
              const relay = async (): Promise<void> => {
                let done = 0;
                for await (const bytes of archive) {
                  await writeTo(channel, bytes);
                  call.progress?.((done += bytes.length), manifest.bytes);
                }
              };
              await abortable(relay(), signal);
              await endChannel(channel);
            });
          const receive = (limited: Call): Promise<Received> =>
            context.onNode(node).receive({ ...draft, via, isFromNode: false }, limited);
          return runEnds(context, { nodes: [node], send, receive }, call);
        }),
      ),
  );
  if (isNew) return volume;
  throw new AlreadyExists(`Volume ${name} exists. Choose another name.`);
}

function withDefaults({ backend }: TransferContext, given: ImportRequest, manifest: Manifest): CreateVolumeRequest {
  const { kind, encrypted } = manifest;
  const named = Object.keys(given.parameters ?? {}).map((key) => key.toLowerCase());
  const own = manifest.backend === backend.name ? Object.entries(manifest.parameters ?? {}) : [];
  const defaults = [...own, ...(encrypted ? [['encrypted', 'true'] as const] : [])].filter(
    ([key]) => !named.includes(key.toLowerCase()),
  );
  const parameters = { ...Object.fromEntries(defaults), ...given.parameters };
  const { usages = [{ mode: 'ReadWriteOnce', block: kind === 'block' }] } = given;
  if (resolveClass(backend, parameters, usages).plan.kind !== kind) throw otherKind(given.name, kind);

  const size = manifest.size - (encrypted ? LUKS_HEADER_BYTES : 0);
  const required = given.size?.required || size;
  if (required < (kind === 'block' ? size : Math.min(size, manifest.bytes)))
    throw new OutOfRange(`Volume ${given.name} must be at least as large as its archive's, ${formatSize(size)}.`);
  return { ...given, parameters, usages, size: { ...given.size, required } };
}
