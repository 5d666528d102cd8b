import type { NodeInfo } from '@hawser/frontend-csi/client';
import { InvalidArgument, formatSize } from '@hawser/sdk';
import type { Command } from 'commander';
import { examples } from '../options.js';
import { totalFreeing, totalSpace } from '../pools.js';
import { type Driver, addDriverOptions, withDriver } from '../remote/driver.js';
import { holdersOf, holdersTable } from '../remote/holders.js';
import { facts, pairs, print, table } from '../remote/output.js';
import { unknownName } from '../volume/naming.js';

export function define(node: Command): void {
  addDriverOptions(node).addHelpText('afterAll', examples('hawser node list', 'hawser node show worker-2 -o yaml'));
  node
    .command('list')
    .alias('ls')
    .description('List the nodes that run the back end')
    .action(() => withDriver(node, listNodes));
  node
    .command('show [name]')
    .description("Show a node's pools, disks and holds (default: the driver's own node)")
    .action((name: string | undefined) => withDriver(node, (driver) => showNode(driver, name)));
}

async function listNodes({ admin, format, limit }: Driver): Promise<void> {
  const { nodes } = await admin.listNodes({}, limit);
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

async function showNode(driver: Driver, given: string | undefined): Promise<void> {
  const { admin, format, limit } = driver;
  const name = given ?? (await ownNode(driver));
  const [{ nodes }, { holds }] = await Promise.all([
    admin.listNodes({}, limit),
    admin.listHolds({ node: name }, limit),
  ]);
  const node = nodes.find((candidate) => candidate.name === name);
  if (!node) throw unknownName('node', name, nodes, 'hawser node list');
  const holders = holdersOf(holds).filter((holder) => holder.node === name);
  await print(format, { ...node, holders }, () => [
    facts({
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

async function ownNode({ admin, limit }: Driver): Promise<string> {
  const [{ node, role }, { nodes }] = await Promise.all([admin.describe({}, limit), admin.listNodes({}, limit)]);
  // A controller may share its name with a node's own process.
  if (role !== 'controller' || nodes.some(({ name }) => name === node)) return node;
  throw new InvalidArgument('This Hawser runs as a controller only. Name a node from "hawser node list".');
}

function freeingIn(pools: NodeInfo['pools']): string | undefined {
  const { count, bytes } = totalFreeing(pools) ?? {};
  if (count === undefined) return undefined;
  return bytes === undefined ? `${count} deleted` : `${count} deleted (${formatSize(bytes)})`;
}

function statusOf({ stale, pools }: NodeInfo): string {
  if (stale !== undefined) return 'stale';
  return ['failed', 'degraded'].find((health) => pools.some((pool) => pool.health === health)) ?? 'healthy';
}
