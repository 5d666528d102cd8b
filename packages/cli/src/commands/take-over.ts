import { setMaxListeners } from 'node:events';
import { connectKube } from '@hawser/kube';
import { type TakeoverInspector, reportTakeover } from '@hawser/kube-controllers/internal';
import { InvalidArgument } from '@hawser/sdk';
import type { Command } from 'commander';
import { type Connection, addConnectionOptions, withConnection } from '../client/connection.js';
import { examples, notEmpty } from '../options.js';
import { print, printable, table } from '../output.js';

export function define(command: Command): void {
  addConnectionOptions(command)
    .description(
      "List another CSI driver's classes, volumes and snapshots as ready for Hawser or not, and change nothing. Run it beside a controller.",
    )
    .argument('<driver>', 'its name, as in "kubectl get csidriver"', notEmpty)
    .addHelpText(
      'after',
      examples('kubectl -n hawser exec deploy/hawser-ceph-controller -- hawser take-over rbd.csi.ceph.com'),
    )
    .action((driver: string) => withConnection(command, (connection) => report(connection, driver)));
}

async function report(connection: Connection, driver: string): Promise<void> {
  const inspector = await inspectorOf(connection, driver);
  const client = await connectKube();
  const { signal } = new AbortController();
  setMaxListeners(0, signal);
  const found = await reportTakeover(client, inspector, driver, signal).finally(() => client.close());
  const rows = found.objects.map(({ kind, name, ready, detail }) => [kind, name, ready ? 'yes' : 'no', detail]);
  await print(connection.format, found, () => [
    table(['KIND', 'NAME', 'READY', 'DETAIL'], rows),
    `Next step: ${printable(found.next)}`,
  ]);
  if (found.objects.some(({ ready }) => !ready)) process.exitCode = 1;
}

async function inspectorOf(
  { admin, callOptions, secrets: given }: Connection,
  driver: string,
): Promise<TakeoverInspector> {
  const { backend, role, takenOver } = await admin.describe({}, callOptions);
  if (role === 'node')
    throw new InvalidArgument("This Hawser runs as a node only. Run this in one of the controller's pods.");
  return {
    backend,
    isTakenOver: takenOver.some((one) => one.driver === driver),
    inspect: (request, secrets = given) =>
      admin
        .inspectForeign({ ...request, failover: request.failover === 'auto', secrets }, callOptions)
        .catch(withoutStatus),
    validateClass: (request) => admin.validateClass(request, callOptions).then(() => undefined, withoutStatus),
  };
}

/** gRPC puts the status before the message. */
function withoutStatus(cause: unknown): never {
  throw cause instanceof Error && 'details' in cause ? new Error(String(cause.details), { cause }) : cause;
}
