import type { LogLevel, Role } from '@hawser/sdk';
import { type Command, Option } from 'commander';
import { DEFAULT_DATA_DIR, endpointOption, keyValue, notEmpty, seconds, setting } from '../options.js';
import { readBackend, readOptionalPath, readPath } from '../paths.js';
import { type BackendSettings, fromEnvironment, overlay } from './backend-settings.js';
import { type ClusterSettings, clusterOptions } from './cluster-settings.js';
import { refuseStrayTls } from './ignored-options.js';

/** How a driver is to be served. */
export interface Settings extends ClusterSettings {
  readonly backend: string;
  readonly set?: BackendSettings;
  readonly role: Role;
  readonly endpoint: string;
  readonly nodeId?: string;
  readonly dataDir: string;
  readonly store?: string;
  readonly namespace?: string;
  readonly etcdCaFile?: string;
  readonly etcdCertFile?: string;
  readonly etcdKeyFile?: string;
  readonly kubeletDir?: string;
  readonly flexDir?: string;
  readonly flexInline?: 'allow' | 'refuse';
  readonly failoverGrace?: number;
  readonly compareHoldsEvery?: number;
  readonly metricsAddress?: string;
  readonly logLevel: LogLevel;
}

/** Gives a command the options that make up `Settings`. */
export function addSettings(command: Command): Command {
  const options = [
    setting('--backend <name>', 'local, ceph, zfs, a package or a path').argParser(readBackend).default('local'),
    new Option('--set <key=value>', 'a setting of the back end; may be repeated (env: HAWSER_SET_KEY)').argParser(
      keyValue,
    ),
    setting('--config <file>', 'a YAML or JSON file of these options; flags and variables beat it').argParser(
      readOptionalPath,
    ),
    setting('--role <role>', 'the halves to run').choices(['all', 'controller', 'node']).default('all'),
    endpointOption(),
    setting('--node-id <name>', "this node's name (default: the host name)").argParser(notEmpty),
    setting('--data-dir <dir>', 'where state and local volumes are kept').argParser(readPath).default(DEFAULT_DATA_DIR),
    setting('--store <store>', 'where holds are kept: embedded, kubernetes or etcd://HOST:PORT'),
    setting('--namespace <name>', "where the Kubernetes store keeps its Leases (default: the pod's own)"),
    setting('--etcd-ca-file <file>', "the authority of etcd's certificates; turns TLS on").argParser(readOptionalPath),
    setting('--etcd-cert-file <file>', 'a client certificate for etcd; turns TLS on').argParser(readOptionalPath),
    setting('--etcd-key-file <file>', "that certificate's key").argParser(readOptionalPath),
    setting('--kubelet-dir <dir>', "kubelet's root folder, to register with it").argParser(readPath),
    setting('--flex-dir <dir>', "kubelet's volume plugin folder, to install the FlexVolume driver in").argParser(
      readOptionalPath,
    ),
    setting(
      '--flex-inline <policy>',
      "Flex volumes in a pod's own spec (default: refuse, with the kubernetes store)",
    ).choices(['allow', 'refuse']),
    setting('--failover-grace <seconds>', 'how long a node must be silent to count as lost (default: 15)').argParser(
      seconds,
    ),
    setting('--compare-holds-every <seconds>', 'how often to release stale holds; 0 for never (default: 60)').argParser(
      seconds,
    ),
    ...clusterOptions(),
    setting('--metrics-address <host:port>', 'where to serve /metrics, /livez and /readyz'),
    setting('--log-level <level>', 'how much to log')
      .choices(['debug', 'info', 'warn', 'error', 'silent'])
      .default('info'),
  ];
  for (const option of options) command.addOption(option);
  return command.hook('preAction', async () => {
    const { config, set } = command.opts<Settings & { config?: string }>();
    command.setOptionValue('set', overlay(fromEnvironment(process.env), set));
    if (config) await (await import('./config-file.js')).applyConfigFile(command, config);
    refuseStrayTls(command.opts<Settings>());
  });
}
