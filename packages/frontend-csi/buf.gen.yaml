version: v2
clean: true
inputs:
  - directory: proto
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    strategy: all
    opt:
      - outputServices=generic-definitions
      - outputJsonMethods=false
      - useExactTypes=false
      - useReadonlyTypes=true
      - useJsTypeOverride=true
      - enumsAsLiterals=true
      - unrecognizedEnum=false
      - exportCommonSymbols=false
      - importSuffix=.js
      - annotateFilesWithVersion=false
