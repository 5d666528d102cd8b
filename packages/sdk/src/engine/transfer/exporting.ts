import type { Writable } from 'node:stream';
import type { Call } from '../../contracts/call.js';
import { Refused } from '../../errors.js';
import { readFrom, writeTo } from '../../util/streams.js';
import { abortable } from '../../util/time.js';
import { PASSPHRASE, missingPassphrase } from '../encryption/keys.js';
import type { Transfers } from './api.js';
import { type TransferContext, longCaller } from './context.js';
import { listenFor, refuseOlderNodes, runEnds } from './ends.js';
import { Scratch } from './scratch.js';
import { prepareSource } from './source.js';

export async function exportVolume(
  context: TransferContext,
  { origin, parameters, decrypt }: Parameters<Transfers['exportVolume']>[0],
  output: Writable,
  operation: Call,
): Promise<void> {
  const { channels, jobRunner, steps } = context;
  const info = await steps.describeOrigin(origin, longCaller(operation));
  if (info.encryption?.key && !operation.secrets[PASSPHRASE]?.trim()) throw missingPassphrase(info.name);
  if (info.isEncryptedByStorage && !info.encryption && !decrypt)
    throw new Refused(
      `The storage system encrypts ${info.name}, and its archive would not be encrypted. Give --decrypt to export it all the same.`,
    );
  await refuseOlderNodes(context, operation);
  await jobRunner.run({ kind: 'export', subject: info.name, endsWithCaller: true }, operation, (call) =>
    Scratch.around(context, `export ${info.name}`, call, async (scratch) => {
      const { node, ...source } = await prepareSource(context, scratch, origin, info, parameters, call);
      const via = await listenFor(context, node, undefined, call);
      const receive = ({ signal }: Call): Promise<void> =>
        channels.use(via, signal, async (channel) => {
          for await (const bytes of readFrom(channel)) await abortable(writeTo(output, bytes), signal);
        });
      const send = (limited: Call): Promise<unknown> =>
        context.onNode(node).send({ ...source, id: scratch.id, via, opener: 'secret' }, limited);
      await runEnds(context, { nodes: [node], sender: { node, via }, send, receive }, call);
    }),
  );
}
