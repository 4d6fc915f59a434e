# How `rank` and `finetune` write a timeline. docs/reference/prompts.md explains each field.
# Every word is one token for SmolLM2, which makes about three tokens a stay.

opening: "Places visited, in order:\n"
weekdays: [" Monday", " Tuesday", " Wednesday", " Thursday", " Friday", " Saturday", " Sunday"]
gaps: {3: "+", 10: "&", 20: ",", 40: ";", 80: ".", 180: "..."}
times: [" one", " two", " three", " four", " five", " six",
        " seven", " eight", " nine", " ten", " eleven", " twelve"]

aliases:
  - A B C D E F G H I J K L M N O P Q R S T U V W X Y Z
  - AC AD AI AL AM AN AP AR AS AT BC CA CC CD CE CH CL CN CO CP CR CS CT CV DC DE DI DO ED EM EN
    ER EU EV EX FA GM GP HT IC ID II IN IP IS IT IV LG LO MA MD MO MP MS NA NC NE NG NO NY OF OK
    ON OR OS PA PC PH PL PM PR PV RA RE RF RO SA SC SD SE SH SM SO SP SS ST TB TH TO TR TV UC UK
    UN US UV VR WH WW YO
pooled: " other"
new: " new"

span: 320
stride: 128
