import { DEFAULT_DATA_DIR } from '@hawser/driver/internal';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { endpointOption, keyValue, names, notEmpty, seconds, envOption } from '../options.js';
import { readBackend, readOptionalPath, readPath } from '../paths.js';
import { fromEnvironment, overlay } from './backend-settings.js';
import { refuseStrayTls } from './ignored-options.js';
import { FRONT_ENDS, type FrontEnd, type Settings } from './settings.js';

/** Gives a command the options that make up `Settings`. */
export function addServeFlags(command: Command): Command {
  const options = [
    envOption('--backend <name>', 'local, ceph, zfs, nfs, a package or a path').argParser(readBackend).default('local'),
    new Option('--set <key=value>', 'a setting of the back end; may be repeated (env: HAWSER_SET_KEY)').argParser(
      keyValue,
    ),
    envOption('--config <file>', 'a YAML or JSON file of these options; flags and variables override it').argParser(
      readOptionalPath,
    ),
    envOption('--role <role>', 'whether to run the controller, the node or both')
      .choices(['all', 'controller', 'node'])
      .default('all'),
    endpointOption(),
    envOption('--driver-name <name>', "the CSI driver's name (default: BACKEND.hawser.dev)").argParser(notEmpty),
    envOption('--take-over <driver>', "serve another CSI driver's volumes in place; may be repeated").argParser(names),
    envOption('--node-id <name>', "this node's name (default: the host name)").argParser(notEmpty),
    envOption('--data-dir <dir>', 'where state and local volumes are kept')
      .argParser(readPath)
      .default(DEFAULT_DATA_DIR),
    envOption('--store <store>', 'where holds are kept: embedded, kubernetes or etcd://HOST:PORT'),
    envOption('--namespace <name>', "where the Kubernetes store keeps its Leases (default: the pod's own)"),
    envOption('--etcd-ca-file <file>', "the authority of etcd's certificates; turns TLS on").argParser(
      readOptionalPath,
    ),
    envOption('--etcd-cert-file <file>', 'a client certificate for etcd; turns TLS on').argParser(readOptionalPath),
    envOption('--etcd-key-file <file>', "that certificate's key").argParser(readOptionalPath),
    envOption(
      '--transfer-address <ip>',
      'where this node waits for the data of other nodes (default: every address)',
    ).argParser(notEmpty),
    envOption('--key-providers <file>', "a YAML or JSON file of what a class's encryptionKMSID may name").argParser(
      readOptionalPath,
    ),
    envOption('--kubelet-dir <dir>', "kubelet's root folder, to register with it").argParser(readPath),
    envOption('--flex-dir <dir>', "kubelet's volume plugin folder, to install the FlexVolume driver in").argParser(
      readOptionalPath,
    ),
    envOption(
      '--flex-inline <policy>',
      "Flex volumes in a pod's own spec (default: refuse, with the kubernetes store)",
    ).choices(['allow', 'refuse']),
    envOption(
      '--failover-grace <seconds>',
      'how long a node must be silent to count as lost (default: probe it)',
    ).argParser(seconds),
    envOption(
      '--compare-holds-every <seconds>',
      'how often to release stale holds; 0 for never (default: 60)',
    ).argParser(seconds),
    envOption('--front-ends <list>', 'what is offered to Kubernetes (default: csi,flex)').argParser(frontEnds),
    envOption('--volume-controllers <state>', 'off leaves claims to the standard CSI sidecars (default: on)').choices([
      'on',
      'off',
    ]),
    envOption('--storage-backend <name>', 'the StorageBackend that deployed this controller'),
    envOption(
      '--work-namespace <name>',
      "where recyclers run and provisioning is recorded (default: this pod's)",
    ).argParser(notEmpty),
    envOption('--recycler-image <image>', 'an image with `find`, to empty released volumes'),
    envOption('--recycler-template <file>', "a Pod in YAML, in place of the recycler's own").argParser(
      readOptionalPath,
    ),
    envOption('--recycler-minimum-seconds <seconds>', "a recycler's shortest deadline (default: 300)").argParser(
      seconds,
    ),
    envOption('--recycler-seconds-per-gib <seconds>', 'its deadline for each GiB (default: 30)').argParser(seconds),
    envOption('--metrics-address <host:port>', 'where to serve /metrics, /livez and /readyz'),
    envOption('--log-level <level>', 'how much to log')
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

function frontEnds(text: string): FrontEnd[] {
  return text.split(',').map((word) => {
    const known = FRONT_ENDS.find((frontEnd) => frontEnd === word);
    if (!known) throw new InvalidArgumentError('Write csi, flex or csi,flex.');
    return known;
  });
}
