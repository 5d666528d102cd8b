import { join } from 'node:path';
import { messageOf } from '../errors.js';
import { waitUntil } from '../util/time.js';
import { ensure, isSame, skip } from './assertions.js';
import type { CheckContext } from './check-context.js';
import { KitEngine, type Place } from './kit-engine.js';
import { removeConnections } from './leaks.js';
import { NodeAccess } from './node-access.js';
import type { ConformanceOptions } from './options.js';

/** The name of a setting or secret that is a credential, or its file. */
export const CREDENTIAL: RegExp = /(token|secret|password|passphrase|key|credentials?)[_-]?(file|path)?$/i;

/** Adds a node with another name and another data folder to the main engine's store, until the check ends. */
export async function addNode(context: CheckContext): Promise<NodeAccess> {
  const { harness } = context;
  if (harness.engine.scope !== 'cluster') skip('Each volume is on one node.');
  return startNode(context, harness.options, 'all', `${harness.prefix}-node`).catch((error: unknown) =>
    skip(`A second node does not start on this machine: ${messageOf(error)}`),
  );
}

/** Makes the main engine a controller, and starts its node apart from it, with no credentials. */
export function splitOffNode(context: CheckContext): Promise<NodeAccess> {
  const { options, folder, engine } = context.harness;
  const { config = {}, secrets = {}, nodeConfig = withoutCredentials(config, folder), nodeSecrets = {} } = options;
  if (isSame([nodeConfig, nodeSecrets], [config, secrets])) {
    skip("No setting is known to be a credential. Give a node's settings in the option nodeConfig.");
  }
  return startNode(
    context,
    { ...options, config: nodeConfig, secrets: nodeSecrets },
    'controller',
    engine.machine.node,
  );
}

/** A node has the setting that names a credential's file, and lacks the file. */
function withoutCredentials(config: object, folder: string): Record<string, unknown> {
  const entries = Object.entries(config).flatMap(([key, value]): [string, unknown][] => {
    if (!CREDENTIAL.test(key)) return [[key, value]];
    return /(file|path)$/i.test(key) ? [[key, join(folder, 'missing')]] : [];
  });
  return Object.fromEntries(entries);
}

async function startNode(
  context: CheckContext,
  options: ConformanceOptions,
  mainRole: Place['role'],
  node: string,
): Promise<NodeAccess> {
  const { harness } = context;
  const store = harness.store.connect(true);
  context.defer(() => harness.restart({ store: harness.store.connect(false) }));
  await harness.restart({ store, role: mainRole });
  if (harness.engine.machine.role !== mainRole) skip('The Machine is replaced, so there is only one node.');

  const second = new KitEngine(options, join(harness.folder, 'two'), { store, role: 'node', node });
  await second.restart();
  context.defer(async () => {
    const [leak] = await removeConnections(harness, second).finally(() => second.stopEngine());
    ensure(!leak, leak?.detail ?? '', leak?.remedy);
  });
  if (second.engine.machine.node !== node) skip('The Machine is replaced, so there is only one node.');
  const joined = async (): Promise<boolean> => (await harness.engine.nodes.list()).some(({ name }) => name === node);
  ensure(await waitUntil(joined, harness.timeoutMs, new AbortController().signal), `Node ${node} has not joined.`);
  return new NodeAccess(context, second);
}
