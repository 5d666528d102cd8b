import type { NodeInfo } from '@hawser/frontend-csi/client';
import { InvalidArgument, formatSize } from '@hawser/sdk';
import { totalSpace } from '@hawser/sdk/engine';
import type { Command } from 'commander';
import { type Connection, addConnectionOptions, withConnection } from '../client/connection.js';
import { holdersOf, holdersTable } from '../client/holders.js';
import { examples } from '../options.js';
import { fields, pairs, print, table } from '../output.js';
import { unknownName } from '../volume/lookup.js';

export function define(node: Command): void {
  addConnectionOptions(node).addHelpText('afterAll', examples('hawser node list', 'hawser node show worker-2 -o yaml'));
  node
    .command('list')
    .alias('ls')
    .description('List the nodes that run the back end')
    .action(() => withConnection(node, listNodes));
  node
    .command('show [name]')
    .description("Show a node's pools, disks and holds (default: the driver's own node)")
    .action((name: string | undefined) => withConnection(node, (driver) => showNode(driver, name)));
}

async function listNodes({ admin, format, callOptions }: Connection): Promise<void> {
  const { nodes } = await admin.listNodes({}, callOptions);
  await print(format, nodes, () => {
    const rows = nodes.map((node) => {
      const { name, pools, addresses } = node;
      const { size, free } = totalSpace(pools);
      return [
        name,
        statusOf(node),
        pools.length,
        formatSize(size),
        formatSize(free),
        freeingIn(pools),
        addresses.join(', '),
      ];
    });
    return (
      table(['NAME', 'STATUS', 'POOLS', 'SIZE', 'FREE', 'FREEING', 'ADDRESSES'], rows) || 'No node has reported yet.'
    );
  });
}

async function showNode(driver: Connection, given: string | undefined): Promise<void> {
  const { admin, format, callOptions } = driver;
  const name = given ?? (await ownNode(driver));
  const [{ nodes }, { holds }] = await Promise.all([
    admin.listNodes({}, callOptions),
    admin.listHolds({ node: name }, callOptions),
  ]);
  const node = nodes.find((candidate) => candidate.name === name);
  if (!node) throw unknownName('node', name, nodes, 'hawser node list');
  const holders = holdersOf(holds).filter((holder) => holder.node === name);
  await print(format, { ...node, holders }, () => [
    fields({
      Name: name,
      Status: node.stale === undefined ? statusOf(node) : `stale: ${node.stale}`,
      Topology: pairs(node.topology),
      Addresses: node.addresses.join(', '),
    }),
    table(
      ['POOL', 'SIZE', 'FREE', 'FREEING', 'HEALTH', 'PROBLEM'],
      node.pools.map((pool) => [
        pool.name,
        formatSize(pool.size),
        formatSize(pool.free),
        freeingIn([pool]),
        pool.health,
        pool.problem,
      ]),
    ),
    table(
      ['DISK', 'SIZE', 'TYPE', 'STATE'],
      node.disks.map(({ path, size, rotational, empty }) => [
        path,
        formatSize(size),
        rotational ? 'rotational' : 'solid-state',
        empty ? 'empty' : 'in use',
      ]),
    ),
    holdersTable(holders, 'handle') || 'It holds no volume.',
  ]);
}

async function ownNode({ admin, callOptions }: Connection): Promise<string> {
  const [{ node, role }, { nodes }] = await Promise.all([
    admin.describe({}, callOptions),
    admin.listNodes({}, callOptions),
  ]);
  // A controller may share its name with a node's own process.
  if (role !== 'controller' || nodes.some(({ name }) => name === node)) return node;
  throw new InvalidArgument('This Hawser runs as a controller only. Name a node from "hawser node list".');
}

/** What these pools are still freeing, if anything. The bytes are shown only if every pool knows its own. */
function freeingIn(pools: NodeInfo['pools']): string | undefined {
  const all = pools.flatMap(({ freeing }) => (freeing?.count ? [freeing] : []));
  if (all.length === 0) return undefined;
  const count = all.reduce((total, each) => total + each.count, 0);
  if (all.some(({ bytes }) => bytes === undefined)) return `${count} deleted`;
  return `${count} deleted (${formatSize(all.reduce((total, { bytes = 0 }) => total + bytes, 0))})`;
}

function statusOf({ stale, pools }: NodeInfo): string {
  if (stale !== undefined) return 'stale';
  return ['failed', 'degraded'].find((health) => pools.some((pool) => pool.health === health)) ?? 'healthy';
}
