// The program that `ManagerClient` starts. It passes commands to Ceph's manager, and waits for as long as they take.
import { z } from '@hawser/sdk';
import { OutParam, type Pointer, callOnThread, callSync } from './bindings.js';
import { type Reply, sendCommand } from './commands.js';

const requestSchema = z.object({
  id: z.number(),
  command: z.looseObject({ prefix: z.string() }),
  client: z.object({ name: z.string(), configFile: z.string().optional(), settings: z.record(z.string(), z.string()) }),
});

export type ManagerRequest = z.infer<typeof requestSchema>;

let connecting: Promise<{ result: number; handle: Pointer }> | undefined;

async function connect({ name, configFile, settings }: ManagerRequest['client']): NonNullable<typeof connecting> {
  const handle = new OutParam();
  let result = callSync('rados_create2', handle.memory, 'ceph', name, 0);
  if (configFile !== undefined) result ||= callSync('rados_conf_read_file', handle.pointer, configFile);
  for (const setting of Object.entries({ ...settings, rados_mon_op_timeout: '0' })) {
    result ||= callSync('rados_conf_set', handle.pointer, ...setting);
  }
  result ||= await callOnThread('rados_connect', handle.pointer);
  return { result, handle: handle.pointer };
}

async function answer({ client, command }: ManagerRequest): Promise<Reply> {
  const { result, handle } = await (connecting ??= connect(client));
  if (result === 0) return sendCommand(handle, 'mgr', command);
  connecting = undefined;
  // Always ENOTCONN, so that the error is not taken for the manager's answer: ENOENT would mean "no such subvolume".
  return { result: -107, stdout: '', stderr: `connecting failed with error ${-result}` };
}

process.on('message', (message) => {
  const request = requestSchema.parse(message);
  void answer(request).then((reply) => process.send?.({ id: request.id, ...reply }));
});

// An ordinary exit would wait for the threads that wait for the manager.
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
