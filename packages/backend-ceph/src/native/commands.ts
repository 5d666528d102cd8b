import { z } from '@hawser/sdk';
import { OutParam, type Pointer, callOnThread, takeBytes } from './bindings.js';

/** A command for the monitors or the manager, as `ceph` would send it. */
export type CephCommand = { readonly prefix: string } & Readonly<Record<string, unknown>>;

export const replySchema = z.object({
  /** Zero, or an error number. */
  result: z.number(),
  stdout: z.string(),
  /** What `ceph` would put on standard error. */
  stderr: z.string(),
});

export type Reply = z.infer<typeof replySchema>;

export async function sendCommand(client: Pointer, to: 'mon' | 'mgr', command: CephCommand): Promise<Reply> {
  const [output, outputLength, status, statusLength] = [new OutParam(), new OutParam(), new OutParam(), new OutParam()];
  const outputs = [output, outputLength, status, statusLength].map(({ memory }) => memory);
  const request = [JSON.stringify({ format: 'json', ...command })];
  const result = await callOnThread(`rados_${to}_command`, client, request, 1, null, 0, ...outputs);
  const [stdout, stderr] = [takeBytes(output, outputLength), takeBytes(status, statusLength)];
  return { result, stdout: stdout.toString(), stderr: stderr.toString() };
}
