import { InvalidArgumentError, type Option } from 'commander';
import { notEmpty, seconds, setting } from '../options.js';
import { readOptionalPath } from '../paths.js';

const FRONT_ENDS = ['csi', 'flex'] as const;

type FrontEnd = (typeof FRONT_ENDS)[number];

/** What a driver offers to a Kubernetes cluster. The operator sets these. */
export interface ClusterSettings {
  readonly frontEnds?: readonly FrontEnd[];
  readonly volumeControllers?: 'on' | 'off';
  readonly storageBackend?: string;
  readonly workNamespace?: string;
  readonly recyclerImage?: string;
  readonly recyclerTemplate?: string;
  readonly recyclerMinimumSeconds?: number;
  readonly recyclerSecondsPerGib?: number;
}

export function clusterOptions(): Option[] {
  return [
    setting('--front-ends <list>', 'what is offered to Kubernetes (default: csi,flex)').argParser(frontEnds),
    setting('--volume-controllers <state>', 'off leaves claims to the standard CSI sidecars (default: on)').choices([
      'on',
      'off',
    ]),
    setting('--storage-backend <name>', 'the StorageBackend that deployed this controller'),
    setting('--work-namespace <name>', "where recyclers run and orders are kept (default: this pod's)").argParser(
      notEmpty,
    ),
    setting('--recycler-image <image>', 'an image with `find`, to empty released volumes'),
    setting('--recycler-template <file>', "a Pod in YAML, in place of the recycler's own").argParser(readOptionalPath),
    setting('--recycler-minimum-seconds <seconds>', "a recycler's shortest deadline (default: 300)").argParser(seconds),
    setting('--recycler-seconds-per-gib <seconds>', 'its deadline for each GiB (default: 30)').argParser(seconds),
  ];
}

function frontEnds(text: string): FrontEnd[] {
  return text.split(',').map((word) => {
    const known = FRONT_ENDS.find((frontEnd) => frontEnd === word);
    if (!known) throw new InvalidArgumentError('Write csi, flex or csi,flex.');
    return known;
  });
}
