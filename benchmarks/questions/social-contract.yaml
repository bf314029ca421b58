# Model-written questions on the Debian Social Contract, version 1.2. A reply is right if the pattern
# occurs in it, whatever the case. Where the answer is yes or no, it may say so or state the rule.
When was version 1.2 of the Social Contract ratified?: october 1(st)?,? 2022
Which earlier versions does the current one supersede?: 1\.1.*1\.0|1\.0.*1\.1
What has the free software community adopted the guidelines as?: open source definition
Will Debian ever require a non-free component?: ^no\b|(never|not) (\w+ ){0,3}require
How does Debian decide whether a work is free?: guidelines.*(determine|decide)|(according to|based on|by|us(es|ing)) th\w+ [\w ]*guidelines
Does Debian support people who use non-free works?: ^yes\b|(?<!not )supports? (people|their use)
Under what terms are new components of the system licensed?: (consistent with|under) the (debian free software guidelines|dfsg)
What does Debian pass on to upstream authors?: bug fixes
Who can read the bug report database?: public|anyone|everyone
How soon do reports filed online become visible?: promptly|immediately
Whose interests come first for Debian?: (our|its|the) users|their interests first
Does Debian charge people who create non-free works?: ^no\b|not [^.]*charge
May I build a distribution that contains Debian and other works?: ^yes\b|allows? others to create
What are the contrib and non-free areas for?: for these works|not (conform|meet)
Are packages in non-free a part of the Debian system?: ^no\b|not (a )?part of (the )?debian
What should CD manufacturers do about the packages in those areas?: read the licenses
What infrastructure do non-free packages get?: bug tracking|mailing lists
Can the official media include firmware?: ^yes\b|(may|can) include firmware
May a license forbid selling the software?: ^no\b|not (restrict|forbid) [^.]*selling
Can a license demand a royalty?: ^no\b|not (require|demand) a royalty
Does a program have to come with its source code?: ^yes\b|must (include|come with) [\w ]*source code
What must a license allow for derived works?: same terms|allow modifications
When may a license restrict distributing modified source code?: patch files
Can a license require a different name for a modified version?: ^yes\b|(may|can) require [^.]*different name
May a license exclude a certain group of people?: ^no\b|not (discriminate|exclude)
Can a license ban use in a business?: ^no\b|not (restrict|ban) [^.]*(business|field of endeavor)
Is it acceptable to forbid use in genetic research?: ^no\b|not (restrict|forbid) [^.]*(genetic|field of endeavor)
Do people who receive the program need to sign another license?: ^no\b|without the need
What happens to the rights if a program is extracted from Debian?: same rights|not depend
Can a license insist that other programs on the same medium be free?: ^no\b|not (insist|place restrictions)
Which licenses are given as examples of free ones?: gpl.*bsd.*artistic
Who suggested stating a social contract?: schuessler
Who drafted the document?: perens
When did the developers refine the text?: june 1997
How did the Open Source Definition come about?: removed the debian-specific|basis of the open source
May another organization build on this document?: ^yes\b|(may|can) (derive|build)
