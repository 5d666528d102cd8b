import type { LogLevel, Role } from '@hawser/sdk';
import type { BackendSettings } from './backend-settings.js';

export const FRONT_ENDS = ['csi', 'flex'] as const;

export type FrontEnd = (typeof FRONT_ENDS)[number];

/** The options of `hawser serve` and `hawser doctor`, from flags, variables and the config file. */
export interface Settings {
  readonly backend: string;
  readonly set?: BackendSettings;
  readonly role: Role;
  readonly endpoint: string;
  readonly driverName?: string;
  readonly takeOver?: readonly string[];
  readonly nodeId?: string;
  readonly dataDir: string;
  readonly store?: string;
  readonly namespace?: string;
  readonly etcdCaFile?: string;
  readonly etcdCertFile?: string;
  readonly etcdKeyFile?: string;
  readonly transferAddress?: string;
  readonly keyProviders?: string;
  readonly kubeletDir?: string;
  readonly flexDir?: string;
  readonly flexInline?: 'allow' | 'refuse';
  readonly failoverGrace?: number;
  readonly compareHoldsEvery?: number;
  readonly metricsAddress?: string;
  readonly logLevel: LogLevel;

  // What the driver offers to a Kubernetes cluster. The operator sets these.
  readonly frontEnds?: readonly FrontEnd[];
  readonly volumeControllers?: 'on' | 'off';
  readonly storageBackend?: string;
  readonly workNamespace?: string;
  readonly recyclerImage?: string;
  readonly recyclerTemplate?: string;
  readonly recyclerMinimumSeconds?: number;
  readonly recyclerSecondsPerGib?: number;
}
